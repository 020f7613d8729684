// The mixed tensor/node schedule. The hierarchical node schedule is Worker::share over row blocks.
#pragma once

#include <algorithm>

#include "runtime/team.h"

namespace frontgi {

// One round of the feature slices: each of the first `owners` domains holds one.
struct SliceRound {
  int64_t first_slice, owners, slice_width, width;

  Range columns(int owner) const { return Range{0, width}.piece(first_slice + owner, slice_width); }
};

// With fewer domains than slices, a domain takes its slices in turn.
template <class Visit>
void for_each_slice_round(const Worker& worker, int64_t width, int64_t slice_width,
                          const Visit& visit) {
  const int64_t slices = ceil_div(width, slice_width);
  for (int64_t first = 0; first < slices; first += worker.domains()) {
    visit(
        SliceRound{first, std::min<int64_t>(worker.domains(), slices - first), slice_width, width});
  }
}

}  // namespace frontgi
