// The two schedules. By nodes, the team shares out blocks of rows. By features, each domain takes a
// slice of the columns through all the blocks.
#pragma once

#include <algorithm>

#include "runtime/team.h"

namespace frontgi {

// Starting and writing a row costs about as much as gathering this many.
inline constexpr int64_t kRowCost = 3;

inline int64_t row_blocks(const Team& team, int64_t rows, int64_t tile_rows) {
  return std::clamp<int64_t>(rows / tile_rows, team.size(), team.task_count());
}

// Calls visit(tile) for near-equal runs of at most `tile_rows` rows, in multiples of `granule`
// where it can.
template <class Visit>
void for_each_tile(Range rows, int64_t tile_rows, int64_t granule, const Visit& visit) {
  if (rows.size() == 0) return;
  const int64_t even = ceil_div(rows.size(), ceil_div(rows.size(), tile_rows));
  const int64_t length = std::min(round_up(even, granule), tile_rows);
  for (int64_t tile = 0; tile * length < rows.size(); ++tile) visit(rows.piece(tile, length));
}

// One round of the feature slices: each of the first `owners` domains holds one.
struct SliceRound {
  int64_t first_slice, owners, slice_width, width;

  Range columns(int owner) const { return Range{0, width}.piece(first_slice + owner, slice_width); }
};

// With fewer domains than slices, a domain takes its slices in turn.
template <class Visit>
void for_each_slice_round(int domains, int64_t width, int64_t slice_width, const Visit& visit) {
  const int64_t slices = ceil_div(width, slice_width);
  for (int64_t first = 0; first < slices; first += domains) {
    visit(SliceRound{first, std::min<int64_t>(domains, slices - first), slice_width, width});
  }
}

}  // namespace frontgi
