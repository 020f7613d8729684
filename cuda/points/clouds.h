// What sampling and claiming share: the check of the clouds, and the search's tree over them.
#pragma once

#include "cuda/knn/search_state.h"
#include "programs/point_jobs.h"

namespace frontgi::gpu {

template <class R>
FRONTGI_HOST_DEVICE int64_t count_of(const PointSet<R>& clouds) {
  return clouds.splits ? clouds.split_count - 1 : 1;
}

// A cloud's rows, which are also its positions in the tree.
template <class R>
__device__ Range rows_of(const PointSet<R>& clouds, int64_t cloud) {
  return clouds.splits ? Range{clouds.splits[cloud], clouds.splits[cloud + 1]}
                       : Range{0, clouds.x.rows};
}

__device__ inline bool holds(Range range, int64_t index) {
  return index >= range.begin && index < range.end;
}

// The bins of some positions, or the families of some bins.
__device__ inline Range nodes_over(Range children) {
  return {children.begin / kWarp, ceil_div(children.end, kWarp)};
}

template <class R>
__device__ R distance_between(Matrix<const R> x, int64_t first, int64_t second) {
  R sum = 0;
  for (int64_t axis = 0; axis < x.width; ++axis) {
    const R offset = x[first][axis] - x[second][axis];
    sum += offset * offset;
  }
  return sum;
}

// Raises, or returns the size of the largest cloud. It waits.
template <class R>
int64_t validate_clouds(const Gpu& gpu, const PointSet<R>& clouds);

// The two lowest levels of a tree over the leading coordinates. A bound is summed as a distance is,
// so it never exceeds that of a point in its box.
template <class R>
struct CloudTree {
  Bins<R> bins;
  Boxes<R> boxes;
  int64_t first_of_bins;  // the first family of their boxes

  __device__ R bound_of_bin(int64_t bin, const R* point) const {
    return bound(first_of_bins, bin, point);
  }
  __device__ R bound_of_family(int64_t family, const R* point) const {
    return boxes.depth > 1 ? bound((first_of_bins - 1) / kWarp, family, point) : 0;
  }

  __device__ R distance_to(int64_t position, const R* point) const {
    const R* const coordinates = bins.at(position);
    R sum = 0;
    FRONTGI_UNROLL_4
    for (int axis = 0; axis < bins.dimensions; ++axis) {
      const R offset = coordinates[int64_t{axis} * kBin] - point[axis];
      sum += offset * offset;
    }
    return sum;
  }

 private:
  __device__ R bound(int64_t first_family, int64_t node, const R* point) const {
    const R* const box = boxes.family(first_family + node / kWarp) + node % kWarp;
    R sum = 0;
    FRONTGI_UNROLL_4
    for (int axis = 0; axis < boxes.components; ++axis) {
      const R gap =
          greater(lesser(point[axis], box[(2 * axis + 1) * kWarp]), box[2 * axis * kWarp]) -
          point[axis];
      sum += gap * gap;
    }
    return sum;
  }
};

template <class R>
class BuiltCloudTree {
 public:
  // The clouds must be valid, and not all empty.
  BuiltCloudTree(const Gpu& gpu, const PointSet<R>& clouds, int64_t largest) {
    const DeviceBuffer<Faults> unread(gpu, 1);
    SortedPoints<R> points = sort_by_group(gpu, clouds, false, unread.data());
    // The tree skips a last column, where a projection keeps its error.
    const auto leading =
        points.rows.columns({0, std::min<int64_t>(points.rows.width, kMaxComponents) + 1});
    sort_into_bins(gpu, points, leading, largest);
    bins_ = pack_bins(gpu, points, nullptr);
    boxes_ = box_bins(gpu, bins_.view, leading);
    groups_ = points.sorted_groups;
  }

  // The group of each position.
  const uint32_t* groups() const { return groups_.data(); }

  CloudTree<R> view() const {
    int64_t first_family = 0;
    for (int level = 1; level < boxes_.view.depth; ++level) first_family = kWarp * first_family + 1;
    return {bins_.view, boxes_.view, first_family};
  }

 private:
  PackedBins<R> bins_;
  BoxedBins<R> boxes_;
  DeviceBuffer<uint32_t> groups_;
};

}  // namespace frontgi::gpu
