// A warp serves a bin of queries, one after another, so they find each other's boxes and bins in
// L1. For each, its lanes test the children of a node at once, nearest first, or measure a bin at
// once.

#include "cuda/knn/register_list.h"

namespace frontgi::gpu {
namespace {

template <class R>
struct TreeSearch {
  Queries<R> queries;
  Matrix<const R> projected;  // of the queries
  Bins<R> bins;
  Boxes<R> boxes;
  Margin<R> margin;
  ListSpace<R> space;
  int queries_per_warp;
};

// Dimensions is 0 where it is known only at run time; otherwise the frame has as many components.
template <class R, Keep Kept, int Dimensions, class List>
class Walk {
 public:
  __device__ Walk(const TreeSearch<R>& job, int32_t query, List& list)
      : job_(job),
        point_(job.queries.rows[query]),
        position_(job.projected[query]),
        findable_(job.queries.positions(query, job.bins.points)),
        list_(list),
        bounds_(reinterpret_cast<Candidate<R>*>(job.space.extra()) + lane_index()) {}

  // Returns the number of bins measured.
  __device__ int run() const {
    // Only a distance needs a margin.
    const R slack = Kept == Keep::kLowest ? 0 : position_[components()];
    int level = job_.boxes.depth - 1, measured = 0;  // the children at level 0 are bins
    uint32_t node = 0, family = 0;
    bound_children(level, node, family);
    while (true) {
      // The lane goes in the lowest bits, so one reduction finds the nearest child and its owner.
      const Candidate<R> best_case = bounds_[level * kWarp], worst = list_.worst();
      const R bound = best_case.distance;
      const bool open =
          best_case < Candidate<R>{job_.margin.limit(worst.distance, slack), worst.id};
      const uint32_t nearest = warp_least(
          open ? (std::bit_cast<uint32_t>(static_cast<float>(bound)) & ~31u) | lane_index()
               : kNone);
      if (nearest == kNone) {
        if (++level == job_.boxes.depth) return measured;
        node /= kWarp;
        family = (family - 1) / kWarp;
        continue;
      }
      if (static_cast<int>(nearest % kWarp) == lane_index())
        bounds_[level * kWarp].distance = kInfinity<R>;
      const uint32_t child = node * kWarp + nearest % kWarp;
      if (level == 0) {
        measure(child);
        ++measured;
      } else {
        bound_children(--level, node = child, family = family * kWarp + 1);
      }
    }
  }

 private:
  __device__ int components() const { return Dimensions ? Dimensions : job_.boxes.components; }

  __device__ void bound_children(int level, uint32_t node, uint32_t family) const {
    const int span_bits = 5 * (level + 1);
    const int64_t child = int64_t{node} * kWarp + lane_index();
    R bound = kInfinity<R>;
    int32_t first_id = 0;
    if (child << span_bits < findable_.end && (child + 1) << span_bits > findable_.begin) {
      const R* const box = job_.boxes.family(family + node) + lane_index();
      bound = 0;
      first_id = job_.boxes.first_ids[int64_t{family} * kWarp + child];
      FRONTGI_UNROLL
      for (int component = 0; component < components(); ++component) {
        const R position = position_[component];
        const R gap = greater(lesser(position, box[(2 * component + 1) * kWarp]),
                              box[2 * component * kWarp]) -
                      position;
        bound += gap * gap;
      }
      if constexpr (Kept == Keep::kLowest) {
        const R reach = job_.margin.limit(job_.queries.ball.reach, position_[components()]);
        bound = Ball<R>{reach, Kept}.key(bound, first_id);
      }
    }
    bounds_[level * kWarp] = {bound, first_id};
  }

  __device__ void measure(uint32_t bin) const {
    const int64_t position = int64_t{bin} * kBin + lane_index();
    const int dimensions = Dimensions ? Dimensions : job_.bins.dimensions;
    const R* const coordinates =
        job_.bins.coordinates + int64_t{bin} * kBin * dimensions + lane_index();
    const int32_t id = job_.bins.ids[position];
    R distance = 0;
    FRONTGI_UNROLL
    for (int axis = 0; axis < dimensions; ++axis) {
      const R difference = point_[axis] - coordinates[int64_t{axis} * kBin];
      distance += difference * difference;
    }
    list_.offer({Ball<R>{job_.queries.ball.reach, Kept}.key(distance, id),
                 position >= findable_.begin && position < findable_.end ? id : -1});
  }

  const TreeSearch<R>& job_;
  const R *const point_, *const position_;
  const Positions findable_;
  List& list_;
  // [level][lane]: the best that each lane's child could hold, or infinity once it has been visited
  Candidate<R>* const bounds_;
};

// Where a query's list is while it walks. The first two count the registers' rows.
enum Home { kOneRow = 1, kTwoRows, kShared, kSpilled };

template <class R, Keep Kept, int Dimensions, Home In>
__global__ void __launch_bounds__(ListSpace<R>::kWarps* kWarp,
                                  sizeof(R) == 4 && In != kSpilled ? 8 : 4)
    walk_tree(const __grid_constant__ TreeSearch<R> job) {
  const Queries<R>& queries = job.queries;
  unsigned long long measured = 0;
  for (int64_t task = thread_index() / kWarp; task * job.queries_per_warp < queries.rows.rows;
       task += warp_count()) {
    const Range positions = Range{0, queries.rows.rows}.piece(task, job.queries_per_warp);
    for (int64_t position = positions.begin; position < positions.end; ++position) {
      const int32_t query = queries.order[position];
      // A short row of an edge list does not pay for the longest. The one more is for the query.
      const int32_t size = lesser<int64_t>(queries.list_size, queries.out.places(query).size() + 1);
      WarpList<R> list = job.space.template list<In == kSpilled>(0, size);
      if constexpr (In < kShared) {
        RegisterList<In> held(queries.ball.largest_key(), size);
        measured += Walk<R, Kept, Dimensions, RegisterList<In>>(job, query, held).run();
        held.copy_to(list);
      } else {
        list.clear(queries.ball.largest_key());
        measured += Walk<R, Kept, Dimensions, WarpList<R>>(job, query, list).run();
      }
      list.answer(queries, query);
    }
  }
  if (queries.tally && lane_index() == 0) atomicAdd(&queries.tally->candidates, measured * kBin);
}

template <class R, Keep Kept, Home In>
auto walk_in(int64_t dimensions) {
  void (*const by_dimensions[])(TreeSearch<R>) = {
      walk_tree<R, Kept, 0, In>, walk_tree<R, Kept, 0, In>, walk_tree<R, Kept, 2, In>,
      walk_tree<R, Kept, 3, In>, walk_tree<R, Kept, 4, In>, walk_tree<R, Kept, 5, In>};
  return by_dimensions[dimensions <= 5 ? dimensions : 0];
}

// Only the usual lists, short ones of floats, have a kernel for each number of dimensions.
template <class R, Keep Kept>
auto walk_for(int64_t dimensions, int32_t size, bool spilled) {
  if constexpr (std::is_same_v<R, float>) {
    if (size <= kWarp) return walk_in<R, Kept, kOneRow>(dimensions);
    if (size <= 2 * kWarp) return walk_in<R, Kept, kTwoRows>(dimensions);
  }
  return spilled ? walk_tree<R, Kept, 0, kSpilled> : walk_tree<R, Kept, 0, kShared>;
}

// A warp per query. They stop counting once there are more edges than could be listed.
template <class R>
__global__ void __launch_bounds__(ListSpace<R>::kWarps* kWarp)
    count_in_tree(const __grid_constant__ TreeSearch<R> job) {
  const Queries<R>& queries = job.queries;
  const int64_t position = thread_index() / kWarp;
  const volatile unsigned long long& edges = queries.tally->edges;
  if (position >= queries.rows.rows || __ballot_sync(kAllLanes, edges > kMaxCount)) return;
  WarpCount<R> count(queries);
  Walk<R, Keep::kCount, 0, WarpCount<R>>(job, queries.order[position], count).run();
  count.answer(queries, queries.order[position]);
}

}  // namespace

template <class R>
void search_tree(const Gpu& gpu, const Queries<R>& queries, Matrix<const R> projected,
                 const Bins<R>& bins, const Boxes<R>& boxes) {
  constexpr int kBoundBytes = kMostLevels * kWarp * sizeof(Candidate<R>);
  const int64_t count = queries.rows.rows;
  const Margin<R> margin(bins.dimensions);
  if (queries.ball.keep == Keep::kCount) {
    const ListLaunch<R> no_lists(gpu, count, 0, kBoundBytes);
    FRONTGI_LAUNCH(gpu, no_lists.grid, count_in_tree<R>,
                   TreeSearch<R>{queries, projected, bins, boxes, margin, no_lists.space, 1});
    return;
  }

  // Fewer than a bin each where there would be too few warps to fill the GPU several times over.
  const int queries_per_warp =
      std::clamp<int64_t>(count / (256 * gpu.limits.multiprocessors), 1, kBin);
  const ListLaunch<R> lists(gpu, ceil_div(count, queries_per_warp), queries.list_size, kBoundBytes);
  const auto kernel =
      queries.ball.keep == Keep::kLowest
          ? walk_for<R, Keep::kLowest>(bins.dimensions, queries.list_size, lists.space.spilled)
          : walk_for<R, Keep::kNearest>(bins.dimensions, queries.list_size, lists.space.spilled);
  launch(gpu, "walk_tree", lists.grid, kernel,
         TreeSearch<R>{queries, projected, bins, boxes, margin, lists.space, queries_per_warp});
}

template void search_tree(const Gpu&, const Queries<float>&, Matrix<const float>,
                          const Bins<float>&, const Boxes<float>&);
template void search_tree(const Gpu&, const Queries<double>&, Matrix<const double>,
                          const Bins<double>&, const Boxes<double>&);

}  // namespace frontgi::gpu
