#include "knn/tree.h"

#include "knn/tasks.h"

namespace frontgi {
namespace {

constexpr double kCyclesPerPoint = 100;

int64_t size_of(const Node& node) {
  return node.end - node.begin;
}

}  // namespace

// Every node has a stretch of each array, with a gap after it for the vector stores that overrun.
template <class R>
struct Tree<R>::SplitScratch {
  SplitScratch(const Cpu& cpu, int64_t points)
      : split(cpu.kernels<SearchKernels<R>>().split),
        keys(offset(points)),
        kept_keys(offset(points)),
        ids(offset(points)) {}

  static int64_t offset(int64_t position) { return position + position / 2; }

  const decltype(SearchKernels<R>::split) split;
  const Buffer<float> keys, kept_keys;
  const Buffer<int32_t> ids;
};

template <class R>
Tree<R>::Tree(const Cpu& cpu, GroupedPoints<R>& points, Matrix<const R> projected)
    : points_(points), projected_(projected) {
  for (const Group& group : points.groups) {
    roots_.push_back(std::ssize(nodes_));
    nodes_.push_back(
        {static_cast<int32_t>(group.positions.begin), static_cast<int32_t>(group.positions.end)});
    if (projected) nodes_.resize(nodes_.size() + 2 * (ceil_div(group.positions.size(), kBin) - 1));
  }
  if (!projected) return;

  const SplitScratch scratch(cpu, points.rows.rows);
  Team team = cpu.team(kCyclesPerPoint * points.rows.rows);
  // Level by level until there are enough subtrees to share out.
  const int64_t subtree_points = std::max<int64_t>(points.rows.rows / team.task_count(), 16 * kBin);
  std::vector<int64_t> subtrees, level = roots_;
  while (!level.empty()) {
    cpu.slice.pause_if_over();
    std::vector<int64_t> large;
    for (const int64_t node : level)
      (size_of(nodes_[node]) > subtree_points ? large : subtrees).push_back(node);
    if (!large.empty())
      team.share(std::ssize(large), [&](int64_t task) { split(large[task], scratch); });
    level.clear();
    for (const int64_t node : large) level.insert(level.end(), {node + 1, nodes_[node].right});
  }
  cpu.slice.share(
      team, std::ssize(subtrees), 4 * team.task_count(),
      [&](Worker&, int64_t subtree) { split_down_to_bins(subtrees[subtree], scratch); }, [] {});

  // A component on which nothing splits would lengthen every box test and prune almost nothing.
  uint32_t used = 0;
  for (const Node& node : nodes_) used |= (node.right != 0) << node.axis;
  for (; used; used &= used - 1) axes_.push_back(std::countr_zero(used));
}

// By the variance of a sample, which one stray point sways less than it would the extent.
template <class R>
int32_t Tree<R>::widest_component(Range positions) const {
  constexpr int kSamples = 24;
  const int64_t components = projected_.width - 1;
  const R* const origin = projected_[points_.order[positions.begin]];
  double sums[kMaxComponents] = {}, squares[kMaxComponents] = {};
  for (int sample = 0; sample < kSamples; ++sample) {
    const R* const point = projected_[points_.order[positions.part(sample, kSamples).end - 1]];
    for (int component = 0; component < components; ++component) {
      const double offset = (point[component] - origin[component]) * (1.0 / kSamples);
      sums[component] += offset;
      squares[component] += offset * offset;
    }
  }
  for (int component = 0; component < components; ++component)
    squares[component] -= sums[component] * (sums[component] / (kSamples + 1));
  const double* const widest = std::max_element(squares, squares + components);
  if (*widest > 0) return widest - squares;

  // The sample is all one point, but the rest need not be.
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const R* const point = projected_[points_.order[position]];
    const int64_t component = std::mismatch(point, point + components, origin).first - point;
    if (component < components) return component;
  }
  return 0;
}

template <class R>
void Tree<R>::split(int64_t at, const SplitScratch& scratch) {
  Node& node = nodes_[at];
  node.axis = widest_component({node.begin, node.end});
  const int64_t count = size_of(node), left_bins = ceil_div(count, kBin) / 2,
                offset = scratch.offset(node.begin);
  int32_t* const order = points_.order.data() + node.begin;
  float* const keys = scratch.keys.data() + offset;
  const R* const column = projected_.data + node.axis;

  // Keys are floats. Doubles are first moved and scaled into their range and precision.
  R origin = 0, scale = 1;
  if constexpr (std::is_same_v<R, double>) {
    origin = column[order[count / 2] * projected_.stride];
    R widest = std::numeric_limits<R>::min();
    for (int64_t index = 0; index < count; ++index)
      widest = std::max(widest, std::abs(column[order[index] * projected_.stride] - origin));
    scale = 1 / widest;
  }
  for (int64_t index = 0; index < count; ++index)
    keys[index] = (column[order[index] * projected_.stride] - origin) * scale;

  const float boundary =
      scratch.split(keys, order, count, left_bins * kBin, scratch.kept_keys.data() + offset,
                    scratch.ids.data() + offset);
  node.split = boundary / scale + origin;
  node.right = at + 2 * left_bins;
  const auto middle = static_cast<int32_t>(node.begin + left_bins * kBin);
  nodes_[at + 1] = {node.begin, middle};
  nodes_[node.right] = {middle, node.end};
}

template <class R>
void Tree<R>::split_down_to_bins(int64_t node, const SplitScratch& scratch) {
  if (size_of(nodes_[node]) <= kBin) return;
  split(node, scratch);
  split_down_to_bins(node + 1, scratch);
  split_down_to_bins(nodes_[node].right, scratch);
}

template <class R>
void Tree<R>::fill_leaf(int64_t node, const Findable& findable) {
  constexpr R kInfinity = std::numeric_limits<R>::infinity();
  const int64_t dimensions = points_.rows.width, box_axes = std::ssize(axes_);
  R* const bounds = box(node);
  for (int axis = 0; axis < box_axes; ++axis) {
    bounds[2 * axis] = kInfinity;
    bounds[2 * axis + 1] = -kInfinity;
  }
  const Range positions{nodes_[node].begin, nodes_[node].end};
  int32_t& first_id = nodes_[node].first_id;
  for (int64_t piece = 0; piece * kBin < positions.size(); ++piece) {
    const Range bin = positions.piece(piece, kBin);
    R* const coordinates = bins_.data() + bin.begin * dimensions;
    for (int64_t lane = 0; lane < bin.size(); ++lane) {
      const int32_t row = points_.order[bin.begin + lane],
                    ahead = points_.order[bin.begin + lane + kBin];
      __builtin_prefetch(points_.rows[ahead]);
      if (projected_) __builtin_prefetch(projected_[ahead]);
      for (int64_t axis = 0; axis < dimensions; ++axis)
        coordinates[axis * bin.size() + lane] = points_.rows[row][axis];
      if (!findable(row)) {
        coordinates[lane] = std::numeric_limits<R>::quiet_NaN();
        continue;
      }
      first_id = std::min(first_id, row);
      for (int axis = 0; axis < box_axes; ++axis) {
        const R value = projected_[row][axes_[axis]];
        bounds[2 * axis] = std::min(bounds[2 * axis], value);
        bounds[2 * axis + 1] = std::max(bounds[2 * axis + 1], value);
      }
    }
  }
}

template <class R>
void Tree<R>::fill(const Cpu& cpu, const Findable& findable) {
  const int64_t coordinates = points_.rows.rows * points_.rows.width, nodes = std::ssize(nodes_);
  boxes_ = Buffer<R>(nodes * 2 * axes_.size());
  bins_ = Buffer<R>(coordinates + kBin);  // a short bin is read whole
  std::fill_n(bins_.data() + coordinates, kBin, 0);
  cpu.slice.pause_if_over();
  Team team = cpu.team(4.0 * coordinates);
  team.share(team.task_count(), [&](int64_t task) {
    const Range run = Range{0, nodes}.part(task, team.task_count());
    for (int64_t node = run.begin; node < run.end; ++node) {
      if (nodes_[node].right == 0) fill_leaf(node, findable);
    }
  });
  for (int64_t node = nodes - 1; node >= 0; --node) {
    if (nodes_[node].right == 0) continue;
    nodes_[node].first_id =
        std::min(nodes_[node + 1].first_id, nodes_[nodes_[node].right].first_id);
    const R *const left = box(node + 1), *const right = box(nodes_[node].right);
    for (size_t side = 0; side < 2 * axes_.size(); side += 2) {
      box(node)[side] = std::min(left[side], right[side]);
      box(node)[side + 1] = std::max(left[side + 1], right[side + 1]);
    }
  }
}

template <class R>
TreeView<R> Tree<R>::view() const {
  const int64_t sides = 2 * std::ssize(axes_);
  return {nodes_.data(), {boxes_.data(), std::ssize(nodes_), sides, sides},
          axes_.data(),  points_.order.data(),
          bins_.data(),  points_.rows.width};
}

template class Tree<float>;
template class Tree<double>;

}  // namespace frontgi
