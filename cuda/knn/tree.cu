// Median splits, a whole level at a time: one radix sort orders every node along its own widest
// component, and the nodes of the next level are the aligned halves.

#include <utility>

#include "cuda/knn/search_state.h"

namespace frontgi::gpu {
namespace {

// The bits of a float, in an order that unsigned integers follow.
__device__ uint32_t ordered_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

// Each warp lies within one node. It draws the node's sample again, which spares a launch.
template <class R>
__global__ void key_by_widest_component(Matrix<const R> projected, const int32_t* order,
                                        const uint32_t* groups, int node_bits, uint64_t* keys) {
  const int64_t position = thread_index();
  if (position - lane_index() >= projected.rows) return;
  const Range node = Range{0, projected.rows}.piece(position >> node_bits, int64_t{1} << node_bits);
  const R* const origin = projected[order[node.begin]];
  const R* const sample =
      projected[order[node.begin + node.size() * (2 * lane_index() + 1) / (2 * kWarp)]];

  int widest = 0;
  double widest_variance = 0, widest_spread = 1;
  for (int component = 0; component < projected.width - 1; ++component) {
    const double offset = (sample[component] - origin[component]) / kWarp;
    const double sum = sum_lanes(offset),
                 variance = sum_lanes(offset * offset) - sum * (sum / (kWarp + 1));
    if (variance > widest_variance) {
      widest = component;
      widest_variance = variance;
    }
  }
  if (position >= projected.rows) return;
  // A sample that is all one point says nothing, so the levels take the components in turn.
  if (widest_variance == 0) widest = node_bits % (projected.width - 1);
  if (widest_variance > 0) widest_spread = std::sqrt(widest_variance);

  R coordinate = projected[order[position]][widest];
  if constexpr (std::is_same_v<R, double>)
    coordinate = (coordinate - origin[widest]) / widest_spread;  // into float's range
  // With groups, a point stays within its own: the run is named by its first position.
  const uint64_t run = groups ? greater(node.begin, count_below(groups, position, groups[position]))
                              : position >> node_bits;
  keys[position] = run << 32 | ordered_bits(coordinate);
}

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
void sort_into_bins(const Gpu& gpu, SortedPoints<R>& points, Matrix<const R> projected) {
  const int64_t count = projected.rows;
  const int position_bits = std::bit_width(static_cast<uint64_t>(count - 1));
  const uint32_t* const groups = points.sorted_groups.data();
  const DeviceBuffer<uint64_t> keys(gpu, count), sorted_keys(gpu, count);
  DeviceBuffer<int32_t> next_order(gpu, count);
  for (int node_bits = position_bits; int64_t{1} << node_bits > kBin; --node_bits) {
    FRONTGI_LAUNCH(gpu, Grid::of_threads(count), key_by_widest_component<R>, projected,
                   points.order.data(), groups, node_bits, keys.data());
    sort_pairs(gpu, keys.data(), sorted_keys.data(), points.order.data(), next_order.data(), count,
               32 + position_bits - (groups ? 0 : node_bits));
    std::swap(points.order, next_order);
  }
}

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

#define FRONTGI_INSTANTIATE_REAL(R)                                            \
  template void sort_into_bins(const Gpu&, SortedPoints<R>&, Matrix<const R>); \
  template BoxedBins<R> box_bins(const Gpu&, const Bins<R>&, Matrix<const R>);
FRONTGI_INSTANTIATE_REAL(float)
FRONTGI_INSTANTIATE_REAL(double)

}  // namespace frontgi::gpu
