// Rows too long for one thread. Their edges are reduced in chunks, which any thread may take.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "programs/edge_program.h"

namespace frontgi {

// Fixed, because it shapes the order of summation. A chunk takes some tens of microseconds.
inline constexpr int64_t kHubEdges = 4096;

struct HubChunk {
  int64_t row;
  Range edges;
};

// The chunks of all hubs, in edge order.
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

// The states in which the chunks were left. A block's begins at its first column's place.
struct HubStates {
  // A program's state may have this much for each of its columns.
  static constexpr int64_t kColumnBytes = 12 * sizeof(double);

  const std::vector<HubChunk>* chunks;
  std::byte* states;
  int64_t width;

  // A last block may reach a vector past the row's end, and its state may have scalars too.
  static int64_t chunk_bytes(int64_t width) { return (width + 32) * kColumnBytes; }

  std::byte* state(int64_t chunk, int64_t column) const {
    return states + chunk * chunk_bytes(width) + column * kColumnBytes;
  }
  int64_t first_chunk_of(int64_t row) const {
    return std::ranges::lower_bound(*chunks, row, {}, &HubChunk::row) - chunks->begin();
  }
};

// One call of a walking kernel: at least one whole row, or one chunk of a hub, left unfinished.
struct RowTask {
  Range rows;
  HubStates hubs;
  int64_t prefetch_end;  // the edges before this may be read ahead of their turn
  int64_t chunk = -1;

  bool is_chunk() const { return chunk >= 0; }
};

// Its sink starts at the task's first row.
template <class Job, class Out>
using WalkKernel = void (*)(const Job&, const RowTask&, Sink<Out>);

}  // namespace frontgi
