// Reads a graph that nothing has validated.
#pragma once

#include "cuda/runtime/device.h"
#include "graph/csr.h"

namespace frontgi::gpu {

struct CheckedEdges {
  uint32_t begin, end;  // empty if broken
  bool broken;

  __device__ uint32_t size() const { return end - begin; }
};

__device__ inline CheckedEdges checked_edges(const Csr& graph, int64_t row) {
  const int64_t begin = graph.rowptr.unchecked(row), end = graph.rowptr.unchecked(row + 1);
  if (begin < 0 || end < begin || end > graph.edges) return {0, 0, true};
  return {static_cast<uint32_t>(begin), static_cast<uint32_t>(end), false};
}

// -1 for an id that is out of range.
__device__ inline int32_t checked_source(const Csr& graph, int64_t edge) {
  const int64_t source = graph.col.unchecked(edge);
  return static_cast<uint64_t>(source) < static_cast<uint64_t>(graph.sources) ? source : -1;
}

// -1 if no sound row holds the edge.
__device__ inline int64_t checked_row_of(const Csr& graph, int64_t edge) {
  const int64_t row = graph.row_of(edge);
  if (row < 0) return -1;
  const CheckedEdges edges = checked_edges(graph, row);
  return edges.begin <= edge && edge < edges.end ? row : -1;
}

}  // namespace frontgi::gpu
