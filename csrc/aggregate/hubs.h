// Rows too long for one thread. Their edges are reduced in chunks, which any thread may take.
#pragma once

#include <algorithm>
#include <vector>

#include "aggregate/aggregation.h"

namespace frontgi {

// Fixed, because it shapes the order of summation. A chunk takes some tens of microseconds.
inline constexpr int64_t kHubEdges = 4096;

struct HubChunk {
  int64_t row;
  Range edges;
};

// In edge order.
inline std::vector<HubChunk> hub_chunks(const Csr& graph) {
  std::vector<HubChunk> chunks;
  // A hub cannot fit between two probes, so the rows need no scan.
  for (int64_t probe = 0; probe + 1 < graph.edges; probe += kHubEdges) {
    const int64_t row = graph.row_of(probe);
    const Range edges = graph.edges_of(row);
    if (edges.size() <= kHubEdges || (!chunks.empty() && chunks.back().row == row)) continue;
    for (int64_t piece = 0; piece < ceil_div(edges.size(), kHubEdges); ++piece) {
      chunks.push_back({row, edges.piece(piece, kHubEdges)});
    }
  }
  return chunks;
}

// The reduced chunks, one per row of `partials`.
template <class R>
struct HubPartials {
  const std::vector<HubChunk>* chunks;
  Aggregated<R> partials;

  int64_t first_chunk_of(int64_t row) const {
    return std::ranges::lower_bound(*chunks, row, {}, &HubChunk::row) - chunks->begin();
  }
  HubPartials columns(Range range) const { return {chunks, partials.columns(range)}; }
};

// One call of the aggregation kernel: whole rows, or one chunk of a hub, left unfinished.
template <class R>
struct RowTask {
  Range rows;
  HubPartials<R> hubs;
  Aggregated<R> out;  // starts at rows.begin
  const HubChunk* chunk = nullptr;
  int64_t prefetch_end = 0;  // the edges before this may be read ahead of their turn
};

}  // namespace frontgi
