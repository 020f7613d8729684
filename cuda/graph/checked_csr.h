// Reads a graph that nothing has validated. A bad index fails a device-side assertion, as it does
// in torch's own indexing, since raising on the host would mean waiting for the GPU.
#pragma once

#include "cuda/runtime/device.h"
#include "programs/graph_jobs.h"

namespace frontgi::gpu {

struct EdgeRange {
  uint32_t begin = 0, end = 0;

  FRONTGI_INLINE uint32_t size() const { return end - begin; }
};

// An id that is read and not yet looked at, so that several can be on their way at once.
struct RawId {
  uint32_t low, high;

  FRONTGI_INLINE static RawId at(Ids ids, uint32_t index) {
    const int32_t* const words = ids.words + index * static_cast<uint32_t>(ids.step);
    return {static_cast<uint32_t>(words[0]), ids.step > 1 ? static_cast<uint32_t>(words[1]) : 0};
  }
  FRONTGI_INLINE bool is_below(uint32_t limit) const { return (low < limit) & (high == 0); }
};

FRONTGI_INLINE void require_sources(bool in_range) {
  assert_on_device(in_range, "an edge of the graph has a source index that is out of range");
}

FRONTGI_INLINE void require_rowptr(bool rises) {
  assert_on_device(rises, "the graph's rowptr must rise from 0 to the edge count");
}

FRONTGI_INLINE EdgeRange checked_edges(const Csr& graph, uint32_t row) {
  const RawId begin = RawId::at(graph.rowptr, row), end = RawId::at(graph.rowptr, row + 1);
  const uint32_t edges = graph.edges, last_row = graph.targets - 1;
  require_rowptr(end.is_below(edges + 1) & begin.is_below(row == 0 ? 1 : end.low + 1) &
                 (row != last_row || end.low == edges));
  return {begin.low, end.low};
}

FRONTGI_INLINE uint32_t checked_source(const Csr& graph, uint32_t edge) {
  const RawId source = RawId::at(graph.col, edge);
  require_sources(source.is_below(graph.sources));
  return source.low;
}

struct RowAndEdges {
  int32_t row;
  EdgeRange edges;
};

__device__ inline RowAndEdges checked_row_of(const Csr& graph, uint32_t edge) {
  const int32_t row = graph.row_of(edge);
  require_rowptr(row >= 0);
  const EdgeRange edges = checked_edges(graph, row);
  require_rowptr(edges.begin <= edge && edge < edges.end);
  return {row, edges};
}

}  // namespace frontgi::gpu
