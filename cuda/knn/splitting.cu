// Orders the points so that each aligned run of positions is compact. A node is split by sorting
// its points along their widest component, after which its children are its aligned parts.
//
// One block of threads takes a node of 4,096 points all the way down to its bins, or a whole group
// that is no larger. Above that, each sort of all the points serves several levels.

#include <utility>

#include "cuda/knn/search_state.h"

namespace frontgi::gpu {
namespace {

constexpr int kBlockBits = 12, kBlockThreads = 1024, kBinBits = 5;
static_assert(1 << kBlockBits == kMostSplitInBlock && 1 << kBinBits == kBin);

// The tree levels that one sort serves. More would leave long, thin nodes.
constexpr int kMostLevelsPerSort = 3;

// The bits of a float, in an order that unsigned integers follow.
__device__ uint32_t ordered_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

template <class R>
struct Splitting {
  Matrix<const R> projected;
  int32_t* order;
  const uint32_t* groups;  // by position; may be null

  __device__ Positions group_at(int32_t position) const {
    const int32_t count = projected.rows;
    if (!groups) return {0, count};
    return {int32_t(count_below(groups, count, groups[position])),
            int32_t(count_below(groups, count, int64_t{groups[position]} + 1))};
  }

  // A point stays within its group, so what is sorted is a node's part of a group.
  __device__ static Positions run_at(int32_t position, Positions group, int node_bits) {
    const int64_t first = int64_t{position} >> node_bits << node_bits;
    return {int32_t(greater<int64_t>(group.begin, first)),
            int32_t(lesser<int64_t>(group.end, first + (int64_t{1} << node_bits)))};
  }

  struct Axis {
    int component;
    R centre, spread;
  };

  // From a sample with a point for each lane. Every warp of a run draws it again, which spares a
  // launch.
  __device__ Axis widest_of(Positions run, int node_bits) const {
    const int64_t size = run.end - run.begin;
    const R* const origin = projected[order[run.begin]];
    const R* const sample =
        projected[order[run.begin + size * (2 * lane_index() + 1) / (2 * kWarp)]];
    // A sample that is all one point says nothing, so the levels then take the components in turn.
    const int components = projected.width - 1, usual = node_bits % components;
    Axis widest{usual, origin[usual], 0};
    for (int component = 0; component < components; ++component) {
      const R offset = (sample[component] - origin[component]) / kWarp, sum = sum_lanes(offset);
      const R variance = sum_lanes(offset * offset) - sum * (sum / (kWarp + 1));
      if (variance > widest.spread) widest = {component, origin[component] + sum, variance};
    }
    widest.spread = widest.spread > 0 ? std::sqrt(widest.spread) : 1;
    return widest;
  }

  // The whole warp must call it. A run that holds neither its first nor its last lane is within a
  // bin or two, and may be sorted along any component.
  __device__ uint32_t key_of(int32_t position, Positions run, int node_bits) const {
    const auto run_of = [&](int lane) {
      return __shfl_sync(kAllLanes, std::bit_cast<uint64_t>(run), lane);
    };
    const uint64_t first = run_of(0), last = run_of(kWarp - 1);
    Axis axis = widest_of(std::bit_cast<Positions>(first), node_bits);
    if (first != last) {
      const Axis other = widest_of(std::bit_cast<Positions>(last), node_bits);
      if (std::bit_cast<uint64_t>(run) == last) axis = other;
    }
    const R coordinate = projected[order[position]][axis.component];
    // A double is brought into float's range.
    return ordered_bits(std::is_same_v<R, float> ? coordinate
                                                 : (coordinate - axis.centre) / axis.spread);
  }
};

template <class R>
__global__ void key_by_widest_component(Splitting<R> job, int node_bits, uint64_t* keys) {
  const int64_t count = job.projected.rows;
  if (thread_index() - lane_index() >= count) return;
  const int32_t position = lesser(thread_index(), count - 1);
  const Positions run = job.run_at(position, job.group_at(position), node_bits);
  const uint32_t key = job.key_of(position, run, node_bits);
  if (thread_index() >= count) return;
  const uint64_t name = job.groups ? run.begin : int64_t{position} >> node_bits;
  keys[position] = name << 32 | key;
}

// Batcher's sort, of a power of two of keys.
__device__ void sort_in_block(uint64_t* keys, int count) {
  for (int length = 2; length <= count; length *= 2) {
    for (int distance = length / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < count / 2; pair += kBlockThreads) {
        const int low = 2 * pair - (pair & (distance - 1)), high = low + distance;
        const uint64_t first = keys[low], second = keys[high];
        if ((first > second) == ((low & length) == 0)) keys[low] = second, keys[high] = first;
      }
    }
  }
  __syncthreads();
}

// Two blocks for each aligned window of positions. The second takes a small group that reaches
// across the window's end, and the first takes the rest.
template <class R>
__global__ void __launch_bounds__(kBlockThreads)
    split_in_block(const __grid_constant__ Splitting<R> job) {
  constexpr int kOwn = kMostSplitInBlock / kBlockThreads;
  const auto small_group_across = [&](int64_t position) {
    const int32_t at = lesser(position, job.projected.rows);
    const Positions group = at < job.projected.rows ? job.group_at(at) : Positions{at, at};
    return group.begin < at && group.end - group.begin <= kMostSplitInBlock ? group
                                                                            : Positions{at, at};
  };
  const int64_t window = int64_t{blockIdx.x / 2} << kBlockBits;
  const Positions across = small_group_across(window + kMostSplitInBlock);
  const Positions own =
      blockIdx.x % 2 ? across : Positions{small_group_across(window).end, across.begin};
  const int32_t count = own.end - own.begin;
  if (count <= 1) return;
  int padded = kWarp;
  while (padded < count) padded *= 2;

  const auto place = [&](int turn) -> int32_t { return threadIdx.x + turn * kBlockThreads; };
  const auto position = [&](int turn) { return own.begin + lesser(place(turn), count - 1); };
  Positions groups[kOwn];
  FRONTGI_UNROLL
  for (int turn = 0; turn < kOwn; ++turn) groups[turn] = job.group_at(position(turn));
  uint64_t* const keys = reinterpret_cast<uint64_t*>(shared_memory());
  FRONTGI_ROLLED
  for (int level = kBlockBits + blockIdx.x % 2; level > kBinBits; --level) {
    // A level splits nothing unless the middle of one of its nodes lies among these positions.
    const int node_bits = level > kBlockBits ? 31 : level;
    if (own.begin >> (level - 1) == (own.end - 1) >> (level - 1)) continue;
    FRONTGI_UNROLL
    for (int turn = 0; turn < kOwn; ++turn) {
      if (place(turn) >= padded) break;
      const Positions run = job.run_at(position(turn), groups[turn], node_bits);
      const uint64_t key =
          uint64_t(run.begin - own.begin) << 32 | job.key_of(position(turn), run, node_bits);
      keys[place(turn)] = place(turn) < count ? key << kBlockBits | place(turn) : UINT64_MAX;
    }
    sort_in_block(keys, padded);
    int32_t rows[kOwn];
    FRONTGI_UNROLL
    for (int turn = 0; turn < kOwn; ++turn) {
      if (place(turn) < count)
        rows[turn] = job.order[own.begin + keys[place(turn)] % kMostSplitInBlock];
    }
    __syncthreads();
    FRONTGI_UNROLL
    for (int turn = 0; turn < kOwn; ++turn) {
      if (place(turn) < count) job.order[position(turn)] = rows[turn];
    }
    __syncthreads();
  }
}

}  // namespace

template <class R>
void sort_into_bins(const Gpu& gpu, SortedPoints<R>& points, Matrix<const R> projected,
                    int64_t largest_group) {
  const int64_t count = projected.rows;
  const int position_bits = std::bit_width(uint64_t(count - 1));
  const auto job = [&] {
    return Splitting<R>{projected, points.order.data(), points.sorted_groups.data()};
  };
  if (largest_group > kMostSplitInBlock) {
    const DeviceBuffer<uint64_t> keys(gpu, count), sorted_keys(gpu, count);
    DeviceBuffer<int32_t> next_order(gpu, count);
    // The first sort takes each group whole, wherever the aligned nodes cut it.
    int node_bits = 31, left = std::bit_width(uint64_t(largest_group - 1)) - kBlockBits;
    for (int sorts = ceil_div(left, kMostLevelsPerSort); sorts > 0; --sorts) {
      FRONTGI_LAUNCH(gpu, Grid::of_threads(count), key_by_widest_component<R>, job(), node_bits,
                     keys.data());
      const int name_bits = job().groups ? position_bits : std::max(position_bits - node_bits, 0);
      sort_pairs(gpu, keys.data(), sorted_keys.data(), points.order.data(), next_order.data(),
                 count, 32 + name_bits);
      std::swap(points.order, next_order);
      left -= left / sorts;
      node_bits = kBlockBits + left;
    }
  }
  FRONTGI_LAUNCH(gpu,
                 (Grid{2 * ceil_div(count, kMostSplitInBlock), kBlockThreads,
                       kMostSplitInBlock * sizeof(uint64_t)}),
                 split_in_block<R>, job());
}

template void sort_into_bins(const Gpu&, SortedPoints<float>&, Matrix<const float>, int64_t);
template void sort_into_bins(const Gpu&, SortedPoints<double>&, Matrix<const double>, int64_t);

}  // namespace frontgi::gpu
