#include "programs/knn_jobs.h"
#include "runtime/cpu.h"

#include <optional>

#include "knn/filter.h"
#include "knn/projection.h"
#include "knn/tree.h"

namespace frontgi {
namespace {

// Rough costs in cycles on one AVX2 core. Only their ratios matter.
struct Costs {
  int64_t dimensions, list_size;

  double exact_pair() const { return 0.35 + dimensions / 8.0; }
  double brute_pair(double group_size) const {
    return filter_is_faster(group_size, dimensions, list_size) ? 0.3 + dimensions / 15.0
                                                               : exact_pair();
  }
  // The cost of one pair in the tree search, with its share of the box tests.
  double pruned_pair() const { return 0.2 + 1.3 * exact_pair(); }
  double build_per_point() const { return 100 + 16.0 * dimensions; }
  double selection() const { return 40.0 * list_size + 200; }
};

template <class R>
class Searcher {
 public:
  // For a search among the points themselves, `queries` is `points`.
  template <class T>
  Searcher(const Cpu& cpu, const Search<T>& job, GroupedPoints<R>& points,
           GroupedPoints<R>& queries, Neighbours<R> out)
      : cpu_(cpu),
        points_(points),
        query_points_(queries),
        queries_(cpu, queries, points, job.queries.mask,
                 {out, job.self, job.list_size(), job.ball(), job.gives_up_when_full}),
        findable_(points, job.points.mask, job.list_size()),
        costs_{points.rows.width, job.list_size()} {
    for (const Group& group : queries.groups) {
      const int64_t searched = points.find(group.id);
      if (searched >= 0)
        pairs_ += 1.0 * group.positions.size() * points.groups[searched].positions.size();
    }
    group_size_ = pairs_ / queries.rows.rows;
  }

  SearchReport run(Method method) {
    const double brute_cycles = pairs_ * costs_.brute_pair(group_size_);
    Team team = cpu_.team(std::min(brute_cycles, 1e5 * points_.rows.rows) +
                          queries_.set.rows.rows * costs_.selection());
    if (pairs_ > 0 && method != Method::kBrute &&
        (method != Method::kAuto || worth_a_tree(brute_cycles))) {
      build_tree(method);
      if (method != Method::kAuto || keeps(Keep::kCount) ||
          probe(team) * costs_.pruned_pair() < group_size_ * costs_.brute_pair(group_size_)) {
        search_bins(team, queries_.runs(kBin));
        return report_;
      }
      if (keeps(Keep::kLowest)) drop_tree();
    }

    report_.method = Method::kBrute;
    if (!keeps(Keep::kCount))
      Filter<R>(cpu_, points_, findable_, costs_.list_size).search(team, queries_, report_);
    if (queries_.all_answered() || queries_.gives_up(report_)) return report_;
    if (!tree_) tree_.emplace(cpu_, points_, Matrix<const R>{}).fill(cpu_, findable_);
    search_bins(team, queries_.runs(kBin));
    return report_;
  }

 private:
  bool keeps(Keep keep) const { return queries_.answers.ball.keep == keep; }

  // In many dimensions the tree may well prune nothing, so trying it must be cheap beside brute
  // force.
  bool worth_a_tree(double brute_cycles) const {
    // Without a radius only a full list prunes, and a count is complete after the first points.
    const bool has_radius = queries_.answers.ball.reach < std::numeric_limits<R>::max();
    if (!has_radius && keeps(Keep::kCount)) return false;
    const bool surely_prunes = costs_.dimensions <= 6;
    return group_size_ > 2 * (kBin + (has_radius ? 0 : costs_.list_size)) &&
           brute_cycles > (surely_prunes ? 1 : 10) * points_.rows.rows * costs_.build_per_point();
  }

  void build_tree(Method method) {
    const Projection<R> projection(points_.rows, group_size_, method);
    report_.method = projection.is_rotated() ? Method::kPca : Method::kAxes;
    projected_points_ = projection.apply(cpu_, points_.rows);
    tree_.emplace(cpu_, points_, projected_points_.rows).fill(cpu_, findable_);
    projected_queries_.rows = projected_points_.rows;
    if (&query_points_ == &points_) return;
    projected_queries_ = projection.apply(cpu_, query_points_.rows);
    Tree<R>(cpu_, query_points_, projected_queries_.rows);  // only to put near queries in one bin
  }

  // In ascending order, a scan ends as soon as it has the lowest indices.
  void drop_tree() {
    tree_.reset();
    projected_points_ = {};
    projected_queries_ = {};
    for (const Group& group : points_.groups)
      std::sort(points_.order.data() + group.positions.begin,
                points_.order.data() + group.positions.end);
  }

  // Answers a few bins through the tree, and returns their candidates per query.
  double probe(Team& team) {
    if (!filter_is_faster(group_size_, costs_.dimensions, costs_.list_size))
      return 0;  // the tree is no worse
    const std::vector<QueryRun> runs = queries_.runs(kBin);
    std::vector<QueryRun> sample(std::clamp<int64_t>(std::ssize(runs) / 128, 1, 16));
    int64_t probed = 0;
    for (size_t index = 0; index < sample.size(); ++index) {
      sample[index] = runs[sample_index(index, sample.size(), runs.size())];
      probed += sample[index].positions.size();
    }
    search_bins(team, sample);
    return 1.0 * report_.candidates / probed;
  }

  void search_bins(Team& team, const std::vector<QueryRun>& runs) {
    const auto search_bin = cpu_.kernels<SearchKernels<R>>().search_bin;
    const ListMemory<R> lists(team, kBin, keeps(Keep::kCount) ? 0 : costs_.list_size);
    const TreeView<R> tree = tree_->view();
    const Margin<R> margin(costs_.dimensions);
    queries_.share(
        team, runs, report_, [&](Worker& worker, const QueryRun& run, SearchReport& report) {
          int32_t rows[kBin];
          const int count = queries_.open_rows(run, rows, report);
          if (count == 0) return;
          search_bin({tree, tree_->root_of(run.group), queries_.set.rows, projected_queries_.rows,
                      margin, rows, count, queries_.answers, lists.of(worker)},
                     report);
          for (int query = 0; query < count; ++query) queries_.answered()[rows[query]] = true;
        });
  }

  const Cpu& cpu_;
  GroupedPoints<R>&points_, &query_points_;
  const Queries<R> queries_;
  const Findable findable_;
  const Costs costs_;
  double pairs_ = 0, group_size_ = 0;
  typename Projection<R>::Points projected_points_, projected_queries_;
  std::optional<Tree<R>> tree_;
  SearchReport report_;
};

}  // namespace

template <class T>
SearchReport select_knn(const Cpu& cpu, const Search<T>& job, Neighbours<Real<T>> out) {
  using R = Real<T>;
  GroupedPoints<R> points = group_points(cpu, job.points, job.cosine, kPointNames), others;
  if (job.self == Self::kNone) others = group_points(cpu, job.queries, job.cosine, kQueryNames);
  if (job.queries.x.rows == 0) return {};
  return Searcher<R>(cpu, job, points, job.self == Self::kNone ? others : points, out)
      .run(job.method);
}

#define FRONTGI_INSTANTIATE(T) \
  template SearchReport select_knn(const Cpu&, const Search<T>&, Neighbours<Real<T>>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
