// Farthest-point sampling and the claiming of balls. Each is serial within a cloud.

#include "knn/tree.h"
#include "points/point_kernels.h"

namespace frontgi {
namespace {

constexpr double kCyclesPerPoint = 300;

// The search's own tree, over the points' first coordinates.
template <class R>
class SweptClouds {
 public:
  SweptClouds(const Cpu& cpu, const PointSet<R>& clouds, R radius)
      : cpu_(cpu),
        points_(group_points(cpu, clouds, false, kPointNames)),
        tree_(cpu, points_, leading_coordinates()) {
    tree_.fill(cpu, Findable(points_, nullptr, kMaxCount));
    const TreeView<R> view = tree_.view();
    const int64_t nodes = view.boxes.rows;
    radii_ = Buffer<R>(nodes * kBin);
    peaks_ = Buffer<typename Sweep<R>::Peak>(nodes);
    sweep_ = {view, {radii_.data(), nodes, kBin, kBin}, peaks_.data()};
    for (int64_t node = 0; node < nodes; ++node) {
      peaks_[node] = {radius, 0};
      if (view.nodes[node].right != 0) continue;
      std::fill_n(sweep_.radii[node], kBin, -1);
      std::fill_n(sweep_.radii[node], view.nodes[node].end - view.nodes[node].begin, radius);
    }
  }

  const std::vector<Group>& groups() const { return points_.groups; }
  const Sweep<R>& sweep() const { return sweep_; }

  // Runs step(cloud, root, index) for each index of each cloud's range, in order.
  template <class Step>
  void run(std::vector<Range> left, const Step& step) const {
    Team team = cpu_.team(left.size() > 1 ? kCyclesPerPoint * points_.rows.rows : 0);
    while (std::ranges::any_of(left, [](Range steps) { return steps.size() > 0; })) {
      cpu_.slice.pause_if_over();
      team.share(std::ssize(left), [&](int64_t cloud) {
        Range steps = left[cloud];
        for (; steps.size() > 0 && !(steps.begin % 64 == 0 && cpu_.slice.is_over()); ++steps.begin)
          step(cloud, tree_.root_of(cloud), steps.begin);
        left[cloud] = steps;
      });
    }
  }

 private:
  // The tree skips a last column, where a projection keeps its error.
  Matrix<const R> leading_coordinates() const {
    return points_.rows.columns({0, std::min<int64_t>(points_.rows.width, kMaxComponents) + 1});
  }

  const Cpu& cpu_;
  GroupedPoints<R> points_;
  Tree<R> tree_;
  Buffer<R> radii_;
  Buffer<typename Sweep<R>::Peak> peaks_;
  Sweep<R> sweep_;
};

}  // namespace

template <class R>
void farthest_points(const Cpu& cpu, const Sampling<R>& job, const AllocatePicks& allocate) {
  const SweptClouds<R> clouds(cpu, job.clouds, std::numeric_limits<R>::infinity());
  std::vector<Range> places;
  int64_t total = 0;
  for (const Group& group : clouds.groups()) {
    places.push_back({total, total + job.picks_among(group.id, group.positions.size())});
    total = places.back().end;
  }
  int64_t* const picks = allocate(total);
  const auto approach = cpu.kernels<PointKernels<R>>().approach;
  clouds.run(places, [&](int64_t cloud, int64_t root, int64_t place) {
    const Group& group = clouds.groups()[cloud];
    picks[place] = place == places[cloud].begin ? job.first_pick(group.id, group.positions)
                                                : clouds.sweep().peaks[root].row;
    approach(clouds.sweep(), root, job.clouds.x[picks[place]]);
  });
}

template <class R>
void claim_balls(const Cpu& cpu, const Claiming<R>& job) {
  const SweptClouds<R> clouds(cpu, job.clouds, job.squared_radius);
  std::fill_n(job.owner, job.clouds.x.rows, -1);
  std::vector<Range> rows;
  for (const Group& group : clouds.groups()) rows.push_back(group.positions);
  const auto claim = cpu.kernels<PointKernels<R>>().claim;
  clouds.run(rows, [&](int64_t, int64_t root, int64_t row) {
    if (job.clouds.mask[row] && job.owner[row] < 0)
      claim(clouds.sweep(), root, job.clouds.x[row], row, job.owner);
  });
}

#define FRONTGI_INSTANTIATE(R)                                                         \
  template void farthest_points(const Cpu&, const Sampling<R>&, const AllocatePicks&); \
  template void claim_balls(const Cpu&, const Claiming<R>&);
FRONTGI_FOR_EACH_REAL(FRONTGI_INSTANTIATE)

}  // namespace frontgi
