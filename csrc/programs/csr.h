// Adjacency by target.
#pragma once

#include "programs/graph_tasks.h"
#include "programs/views.h"

namespace frontgi {

struct Csr {
  Ids rowptr, col;
  int64_t targets = 0, sources = 0, edges = 0;
  TaskHints hints = {};

  FRONTGI_HOST_DEVICE Range edges_of(int64_t row) const { return {rowptr[row], rowptr[row + 1]}; }

  // The first row r in [0, targets] with rowptr[r] + r * row_cost >= cost.
  FRONTGI_HOST_DEVICE int64_t first_row_costing(int64_t cost, int64_t row_cost) const {
    int64_t low = 0, high = targets;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (rowptr[middle] + middle * row_cost < cost) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  FRONTGI_HOST_DEVICE int64_t row_of(int64_t edge) const {
    return first_row_costing(edge + 1, 0) - 1;
  }

  // One of `blocks` runs of rows that cost the same, where a row costs as much as `row_cost` edges.
  Range row_block(int64_t block, int64_t blocks, int64_t row_cost) const {
    const Range cost = Range{0, edges + targets * row_cost}.part(block, blocks);
    return {first_row_costing(cost.begin, row_cost), first_row_costing(cost.end, row_cost)};
  }
};

}  // namespace frontgi
