// Takes a census of the input, waits for it once if it may, and chooses between the tree and brute
// force.

#include "cuda/knn/search_state.h"
#include "programs/estimate_frame.h"
#include "programs/knn_jobs.h"

namespace frontgi::gpu {
namespace {

__global__ void start_census(Census* census, Census initial) {
  *census = initial;
}

// Without a radius, the length of a query's row follows from the size of its group.
struct RowLength {
  int64_t k, own;

  FRONTGI_HOST_DEVICE int64_t operator()(int64_t group_size) const {
    return group_size - own < k ? group_size - own : k;
  }
};

__global__ void locate_groups(const uint32_t* query_groups, int64_t queries,
                              const uint32_t* sorted_groups, int64_t points, RowLength length,
                              bool counts_edges, Positions* findable, Census* census) {
  const int64_t row = thread_index();
  unsigned long long size = 0, edges = 0;
  if (row < queries) {
    const int64_t group = query_groups ? query_groups[row] : 0;
    const auto below = [&](int64_t value) -> int32_t {
      return sorted_groups ? count_below(sorted_groups, points, value) : value > 0 ? points : 0;
    };
    findable[row] = {below(group), below(group + 1)};
    size = findable[row].end - findable[row].begin;
    edges = counts_edges ? length(size) : 0;
  }
  const unsigned long long full_rows =
      __popc(__ballot_sync(kAllLanes, static_cast<int64_t>(edges) == length.k));
  const uint32_t largest = ~warp_least(~uint32_t(size));
  size = sum_lanes(size);
  edges = sum_lanes(edges);
  if (lane_index() != 0) return;
  atomicAdd(&census->pairs, size);
  atomicMax(&census->largest_group, largest);
  atomicAdd(&census->edges, edges);
  atomicAdd(&census->full_rows, full_rows);
}

__global__ void assert_no_faults(const Census* census) {
  census->points.assert_none();
  census->queries.assert_none();
}

// Fitted to an H100. Building a tree takes as long as 2e9 of brute force's operations, and walking
// it at least as long as measuring 100 points for each dimension. Brute force meets the points in
// no order, so it also spends about ten measurements on each place of a list.
FRONTGI_HOST_DEVICE bool brute_force_is_cheap(double pairs, int64_t points, int64_t dimensions,
                                              int64_t list_size) {
  const double listing = 10.0 * list_size * points;
  const double excess = pairs + (listing < pairs ? listing : pairs) - 100.0 * dimensions * points;
  return excess * (3 * dimensions + 40) < 2e9;
}

// So many dimensions prune well enough even if they are isotropic.
constexpr int64_t kMostAlwaysPruned = 12;

// In so few, estimating a rotation takes longer than the rotation can save one event.
constexpr int64_t kMostUnrotatedInLayers = 6;

struct OneBlock {
  template <class Step>
  __device__ void for_each(int64_t count, const Step& step) const {
    for (int64_t index = threadIdx.x; index < count; index += blockDim.x) step(index);
    __syncthreads();
  }

  __device__ void multiply(Matrix<double> left, Matrix<double> right, Matrix<double> out) const {
    for_each(out.rows * out.width, [&](int64_t index) {
      const int64_t row = index / out.width, column = index % out.width;
      double sum = 0;
      for (int64_t inner = 0; inner < left.width; ++inner)
        sum += left[row][inner] * right[inner][column];
      out[row][column] = sum;
    });
  }
};

// `always` is false where the census may yet show that no tree will be built.
template <class R>
__global__ void __launch_bounds__(512)
    estimate_frame(Frame frame, Matrix<const R> points, int64_t queries, int64_t list_size,
                   Method method, bool always, Census* census) {
  if (!always && brute_force_is_cheap(census->pairs, points.rows, points.width, list_size)) return;
  FrameEstimate(OneBlock(), frame)
      .run(points, 1.0 * census->pairs / queries, method, &census->choice);
}

template <class R>
__global__ void project_points(Frame frame, const Census* census, Margin<R> margin,
                               Matrix<const R> points, Matrix<R> out) {
  if (thread_index() < points.rows)
    project(frame, census->choice, margin, points[thread_index()], out[thread_index()]);
}

void raise_faults(const Faults& faults, const SideNames& names, int64_t points, double limit) {
  if (faults.bad_point != kNone) throw_bad_point(names, faults.bad_point, limit);
  if (faults.bad_split != kNone) throw_bad_split(names, faults.bad_split, points);
  if (faults.bad_batch != kNone) throw_bad_batch(names, faults.bad_batch);
}

template <class T>
class Searcher {
 public:
  using R = Real<T>;

  Searcher(const Gpu& gpu, const Search<T>& job)
      : gpu_(gpu),
        job_(job),
        point_count_(job.points.x.rows),
        query_count_(job.queries.x.rows),
        dimensions_(job.points.x.width),
        // A radius search has to wait at its end, to count its edges, so it chooses by shape alone.
        waits_first_(job.may_wait && std::isinf(job.radius) && job.keep != Keep::kCount),
        census_(gpu, 1),
        frame_(Frame::for_points(point_count_, dimensions_)) {}

  SearchReport run(Neighbours<R> out) {
    Census census = take_census();
    const bool counts = job_.keep == Keep::kCount;  // which only the tree does
    const bool must_prune = counts || job_.method == Method::kPca || job_.method == Method::kAxes;
    const auto tree_may_be_faster = [&] {
      return job_.method == Method::kAuto &&
             !brute_force_is_cheap(census.pairs, point_count_, dimensions_, job_.list_size());
    };
    const bool may_prune = census.pairs > 0 && (must_prune || tree_may_be_faster());
    // Without a wait, the host cannot learn what the estimate says of pruning.
    const bool estimates =
        job_.may_wait || (dimensions_ > kMostUnrotatedInLayers && dimensions_ <= kMostAlwaysPruned);
    if (may_prune && estimates && needs_estimate(dimensions_, job_.method)) {
      frame_memory_ = {gpu_, frame_.doubles()};
      frame_.memory = frame_memory_.data();
      FRONTGI_LAUNCH(gpu_, (Grid{1, 512}), estimate_frame<R>, frame_, points_.rows, query_count_,
                     job_.list_size(), job_.method, must_prune || !waits_first_, census_.data());
    }
    if (waits_first_) census = wait_for_census();
    if (!job_.may_wait) FRONTGI_LAUNCH(gpu_, (Grid{1, 1}), assert_no_faults, census_.data());

    const bool prunes =
        may_prune &&
        (must_prune || (tree_may_be_faster() && (dimensions_ <= kMostAlwaysPruned ||
                                                 (job_.may_wait && census.choice.prunes_well))));
    const bool waits_last = job_.may_wait && (!waits_first_ || job_.reports_all);
    const Queries<R> queries{queries_side().rows,
                             nullptr,
                             findable_.data(),
                             job_.queries.mask,
                             job_.self,
                             static_cast<int32_t>(job_.list_size()),
                             job_.ball(),
                             out,
                             waits_last ? census_.data() : nullptr,
                             waits_last && !waits_first_};
    if (prunes) {
      search_by_tree(queries, census);
    } else if (query_count_ > 0 && !counts) {
      search_by_brute_force(queries, 1.0 * census.pairs / query_count_);
    }
    if (waits_last) census = wait_for_census();
    return {static_cast<int64_t>(census.edges),
            static_cast<int64_t>(census.full_rows),
            static_cast<int64_t>(census.longest_row),
            static_cast<int64_t>(census.candidates),
            census.found_far != 0,
            !prunes                 ? Method::kBrute
            : census.choice.rotated ? Method::kPca
                                    : Method::kAxes};
  }

 private:
  bool is_bipartite() const { return job_.self == Self::kNone; }
  const SortedPoints<R>& queries_side() const { return is_bipartite() ? others_ : points_; }

  // Starts the census on the device, and returns what it would be if there were no groups.
  Census take_census() {
    const RowLength length{job_.k, job_.self == Self::kExcluded && point_count_ > 0};
    Census ungrouped;
    ungrouped.pairs = point_count_ * query_count_;
    ungrouped.largest_group = point_count_;
    ungrouped.edges = waits_first_ ? query_count_ * length(point_count_) : 0;
    ungrouped.full_rows = waits_first_ && length(point_count_) == job_.k ? query_count_ : 0;
    const bool grouped =
        job_.points.splits || job_.points.batch || job_.queries.splits || job_.queries.batch;
    FRONTGI_LAUNCH(gpu_, (Grid{1, 1}), start_census, census_.data(),
                   grouped ? Census() : ungrouped);

    points_ = sort_by_group(gpu_, job_.points, job_.cosine, &census_.data()->points);
    if (is_bipartite())
      others_ = sort_by_group(gpu_, job_.queries, job_.cosine, &census_.data()->queries);
    if (grouped) {
      findable_ = {gpu_, query_count_};
      FRONTGI_LAUNCH(gpu_, Grid::of_threads(query_count_), locate_groups,
                     queries_side().group_of_row.data(), query_count_, points_.sorted_groups.data(),
                     point_count_, length, waits_first_, findable_.data(), census_.data());
    }
    return ungrouped;
  }

  Census wait_for_census() const {
    const Census census = read_back(gpu_, census_.data());
    const R limit = coordinate_limit<R>(dimensions_, job_.cosine);
    raise_faults(census.points, kPointNames, point_count_, limit);
    raise_faults(census.queries, kQueryNames, query_count_, limit);
    return census;
  }

  Matrix<const R> project_into(DeviceBuffer<R>& storage, Matrix<const R> rows) const {
    const int64_t width = frame_.components + 1;
    storage = {gpu_, rows.rows * width};
    const Matrix<R> out{storage.data(), rows.rows, width, width};
    FRONTGI_LAUNCH(gpu_, Grid::of_threads(rows.rows), project_points<R>, frame_, census_.data(),
                   Margin<R>(dimensions_), rows, out);
    return out.read_only();
  }

  void search_by_tree(Queries<R> queries, const Census& census) {
    DeviceBuffer<R> point_storage, query_storage;
    const Matrix<const R> projected = project_into(point_storage, points_.rows);
    sort_into_bins(gpu_, points_, projected, census.largest_group);
    // Along the original axes a box needs no margin, so one that holds only later copies is pruned.
    const bool may_be_rotated = frame_.memory && (!waits_first_ || census.choice.rotated);
    const bool hides = may_be_rotated || dimensions_ > kMaxComponents;
    const DeviceBuffer<bool> findable =
        hides ? hide_excess_copies(gpu_, points_, job_.points.mask, queries.list_size)
              : DeviceBuffer<bool>();
    const PackedBins<R> bins = pack_bins(gpu_, points_, hides ? findable.data() : job_.points.mask);
    const BoxedBins<R> boxes = box_bins(gpu_, bins.view, projected);
    queries.order = queries_side().order.data();
    search_tree(gpu_, queries,
                is_bipartite() ? project_into(query_storage, others_.rows) : projected, bins.view,
                boxes.view);
  }

  void search_by_brute_force(Queries<R> queries, double group_size) const {
    const PackedBins<R> bins = pack_bins(gpu_, points_, job_.points.mask);
    const PackedBins<R> query_bins = is_bipartite() ? pack_bins(gpu_, others_, nullptr) : bins;
    queries.order = queries_side().order.data();
    if (try_search_by_table(gpu_, queries, query_bins.view, bins.view)) return;
    DeviceBuffer<bool> answered;
    if constexpr (std::is_same_v<R, float>)
      answered = search_filtered(gpu_, queries, points_, bins.view, group_size);
    queries.answered = answered.data();
    search_all(gpu_, queries, query_bins.view, bins.view, group_size);
  }

  const Gpu& gpu_;
  const Search<T>& job_;
  const int64_t point_count_, query_count_, dimensions_;
  const bool waits_first_;
  const DeviceBuffer<Census> census_;
  Frame frame_;
  DeviceBuffer<double> frame_memory_;
  SortedPoints<R> points_, others_;
  DeviceBuffer<Positions> findable_;
};

}  // namespace

template <class T>
SearchReport select_knn(const Gpu& gpu, const Search<T>& job, Neighbours<Real<T>> out) {
  return Searcher<T>(gpu, job).run(out);
}

#define FRONTGI_INSTANTIATE(T) \
  template SearchReport select_knn(const Gpu&, const Search<T>&, Neighbours<Real<T>>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
