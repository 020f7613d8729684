// Which points a search may find.
//
// No bound with a margin can prune a tie, so many copies of one point would take quadratic time.
// But ties go to the lowest index: past the first `list_size` copies, none can be anyone's
// neighbour.
#pragma once

#include <algorithm>
#include <unordered_map>

#include "knn/grouped_points.h"

namespace frontgi {

class Findable {
 public:
  // The order within each group must still be ascending.
  template <class R>
  Findable(const GroupedPoints<R>& points, const bool* mask, int64_t list_size) : mask_(mask) {
    for (const Group& group : points.groups) {
      if (group.positions.size() > 8 * kSampleStep)
        hide_excess_copies(points, group.positions, list_size);
    }
  }

  bool operator()(int64_t row) const {
    return (!mask_ || mask_[row]) && (hidden_.empty() || !hidden_[row]);
  }

 private:
  // Copies too few to show in the sample cost a query only some hundreds of distances.
  static constexpr int64_t kSampleStep = 64;

  template <class R>
  void hide_excess_copies(const GroupedPoints<R>& points, Range positions, int64_t list_size) {
    const auto hash_at = [&](int64_t position) {
      return hash_point(points.rows[points.order[position]], points.rows.width, 0);
    };
    std::vector<uint32_t> sample(positions.size() / kSampleStep);
    for (size_t index = 0; index < sample.size(); ++index) {
      sample[index] =
          hash_at(positions.begin + sample_index(index, sample.size(), positions.size()));
    }
    std::ranges::sort(sample);

    struct Copies {
      int64_t first_row = 0, count = 0;
    };
    std::unordered_map<uint32_t, Copies> common;
    for (size_t index = 2; index < sample.size(); ++index) {
      if (sample[index] == sample[index - 2]) common[sample[index]];
    }
    if (common.empty()) return;

    hidden_.resize(points.rows.rows);
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const int64_t row = points.order[position];
      const auto found = common.find(hash_at(position));
      if (found == common.end() || !(*this)(row)) continue;
      Copies& copies = found->second;
      if (copies.count == 0) copies.first_row = row;
      if (same_point(points.rows[row], points.rows[copies.first_row], points.rows.width))
        hidden_[row] = ++copies.count > list_size;
    }
  }

  const bool* mask_;
  std::vector<bool> hidden_;
};

}  // namespace frontgi
