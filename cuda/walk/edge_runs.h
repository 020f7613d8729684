// For work that sums along a row's columns and not along its edges: a group of lanes takes a short
// run of edges, whichever rows they belong to, so hubs need no care.
#pragma once

#include "cuda/graph/checked_csr.h"

namespace frontgi::gpu {

// Enough to spread the cost of searching for the first edge's row.
inline constexpr int kRunEdges = 16;

struct Ends {
  int32_t row, source;
};

// Finds the ends of edges that are asked for in ascending order.
class EdgeCursor {
 public:
  __device__ explicit EdgeCursor(const Csr& graph) : graph_(graph) {}

  __device__ Ends ends_of(uint32_t edge) {
    if (edge >= at_.edges.end) {
      // Usually it is the next row, and needs no search.
      if (at_.row >= 0 && ++at_.row < graph_.targets) at_.edges = checked_edges(graph_, at_.row);
      if (edge >= at_.edges.end) at_ = checked_row_of(graph_, edge);
    }
    return {at_.row, static_cast<int32_t>(checked_source(graph_, edge))};
  }

 private:
  const Csr& graph_;
  RowAndEdges at_ = {-1, {}};
};

}  // namespace frontgi::gpu
