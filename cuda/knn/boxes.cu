// The boxes of the tree, a level at a time from the bins up.

#include <utility>

#include "cuda/knn/search_state.h"

namespace frontgi::gpu {
namespace {

// A warp per node. `child_family` is -1 for the bins, whose children are points.
template <class R>
__global__ void box_level(Boxes<R> boxes, Bins<R> bins, Matrix<const R> projected, int64_t children,
                          int64_t family, int64_t child_family) {
  const int64_t child = thread_index(), node = child / kWarp;
  if (node * kWarp >= children) return;
  const int32_t row = child_family < 0 ? bins.ids[child] : -1;
  const bool is_node = child_family >= 0 && child < children;
  const uint32_t first_id = warp_least(is_node ? boxes.first_ids[child_family * kWarp + child]
                                               : static_cast<uint32_t>(row));
  if (lane_index() == 0) boxes.first_ids[family * kWarp + node] = first_id;
  for (int component = 0; component < boxes.components; ++component) {
    R low = kInfinity<R>, high = -kInfinity<R>;
    if (row >= 0) low = high = projected[row][component];
    if (is_node) {
      const R* const below =
          boxes.family(child_family + node) + 2 * component * kWarp + lane_index();
      low = below[0];
      high = below[kWarp];
    }
    low = reduce_lanes(low, kWarp, [](R first, R second) { return lesser(first, second); });
    high = reduce_lanes(high, kWarp, [](R first, R second) { return greater(first, second); });
    if (lane_index() < 2)
      boxes.family(family + node / kWarp)[(2 * component + lane_index()) * kWarp + node % kWarp] =
          lane_index() ? high : low;
  }
}

}  // namespace

template <class R>
BoxedBins<R> box_bins(const Gpu& gpu, const Bins<R>& bins, Matrix<const R> projected) {
  const int64_t bin_count = ceil_div(bins.points, kBin);
  int depth = 1;
  int64_t family = 0;
  for (int64_t reach = kWarp; reach < bin_count; reach *= kWarp, ++depth)
    family = kWarp * family + 1;
  const int components = projected.width - 1;
  const int64_t nodes = (family + ceil_div(bin_count, kWarp)) * kWarp;
  const DeviceBuffer<R> bounds(gpu, nodes * 2 * components);
  const DeviceBuffer<uint32_t> first_ids(gpu, nodes);
  const Boxes<R> boxes{bounds.data(), first_ids.data(), components, depth};

  int64_t children = bins.points, child_family = -1;
  for (int level = 0; level < depth; ++level) {
    FRONTGI_LAUNCH(gpu, Grid::of_threads(children), box_level<R>, boxes, bins, projected, children,
                   family, child_family);
    children = ceil_div(children, kWarp);
    child_family = std::exchange(family, (family - 1) / kWarp);
  }
  return {bounds, first_ids, boxes};
}

template BoxedBins<float> box_bins(const Gpu&, const Bins<float>&, Matrix<const float>);
template BoxedBins<double> box_bins(const Gpu&, const Bins<double>&, Matrix<const double>);

}  // namespace frontgi::gpu
