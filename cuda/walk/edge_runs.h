// For work that sums along a row's columns and not along its edges: a group of lanes takes a short
// run of edges, whichever rows they belong to, so hubs need no care.
#pragma once

#include "cuda/graph/checked_csr.h"

namespace frontgi::gpu {

// Enough to spread the cost of searching for the first edge's row.
inline constexpr int kRunEdges = 16;

struct Ends {
  int32_t row, source;

  __device__ bool broken() const { return row < 0 || source < 0; }
};

// Finds the ends of edges that are asked for in ascending order.
class EdgeCursor {
 public:
  __device__ explicit EdgeCursor(const Csr& graph) : graph_(graph) {}

  __device__ Ends ends_of(int64_t edge) {
    if (edge >= edges_.end) {
      // Usually it is the next row, and needs no search.
      if (row_ >= 0 && row_ + 1 < graph_.targets) edges_ = checked_edges(graph_, ++row_);
      if (edge < edges_.begin || edge >= edges_.end) row_ = checked_row_of(graph_, edge);
      edges_ = row_ >= 0 ? checked_edges(graph_, row_) : CheckedEdges{};
    }
    return {row_, checked_source(graph_, edge)};
  }

 private:
  const Csr& graph_;
  int32_t row_ = -1;
  CheckedEdges edges_ = {};
};

}  // namespace frontgi::gpu
