// The claiming of balls. Only the points that may claim, the *candidates*, depend on each other, so
// each cloud has them first in the tree, and a block of threads settles them in turn. The whole GPU
// then gives the other points to the centres. Where balls overlap, the lowest row wins, as it would
// have in turn.

#include "cuda/points/clouds.h"
#include "programs/csr.h"

namespace frontgi::gpu {
namespace {

constexpr int kThreads = kWarp * kWarp;

// A point that has claimed its ball, and the positions of its cloud that may not claim.
struct Centre {
  int32_t row;
  Positions others;
};

template <class R>
struct Claims : Claiming<R> {
  CloudTree<R> tree;
  const uint32_t* groups;  // by position, from group_candidates
  Centre* centres;
  uint32_t* centre_count;
};

template <class R>
__global__ void group_candidates(PointSet<R> clouds, int32_t* groups, int64_t* owner,
                                 uint32_t* centre_count) {
  const int64_t row = thread_index();
  if (row == 0) *centre_count = 0;
  if (row >= clouds.x.rows) return;
  const int64_t cloud = clouds.splits ? Csr{clouds.splits, {}, count_of(clouds)}.row_of(row) : 0;
  // Named by the cloud's first row, since there may be more clouds than points.
  groups[row] =
      rows_of(clouds, cloud).begin + (rows_of(clouds, cloud).size() > 1 && !clouds.mask[row]);
  owner[row] = -1;
}

struct ClaimRoom {
  uint32_t open[kWarp];        // by warp: which of its rows may claim and have no owner
  uint32_t next[kWarp];        // the first of those rows
  uint32_t covered_by[kWarp];  // for each of them: the earlier ones in whose ball it is
};

// A warp claims one ball among some positions, or its share of their families. "No owner" is all
// ones, so it loses to any row.
template <class R>
__device__ void claim(const Claims<R>& job, Range rows, int64_t centre, int share = 0,
                      int shares = 1) {
  const CloudTree<R>& tree = job.tree;
  const R* const point = job.clouds.x[centre];
  const Range bins = nodes_over(rows), families = nodes_over(bins);
  const auto for_each_near = [&](int64_t first, int step, Range nodes, const auto& bound,
                                 const auto& visit) {
    const int64_t own = first + lane_index() * step;
    const bool is_near = holds(nodes, own) && bound(own) < job.squared_radius;
    for (uint32_t left = __ballot_sync(kAllLanes, is_near); left; left &= left - 1)
      visit(first + (__ffs(left) - 1) * step);
  };
  const auto in_bin = [&](int64_t bin) {
    const int64_t position = bin * kBin + lane_index();
    if (holds(rows, position) && tree.distance_to(position, point) < job.squared_radius)
      atomicMin(reinterpret_cast<unsigned long long*>(job.owner + tree.bins.ids[position]),
                0ull + centre);
  };
  const auto in_family = [&](int64_t family) {
    for_each_near(
        family * kWarp, 1, bins, [&](int64_t bin) { return tree.bound_of_bin(bin, point); },
        in_bin);
  };
  for (int64_t first = families.begin + share; first < families.end; first += kWarp * shares)
    for_each_near(
        first, shares, families,
        [&](int64_t family) { return tree.bound_of_family(family, point); }, in_family);
}

// A block takes its cloud's next 32 candidates that have no owner, and decides among them which
// claim. Each of those then has a warp claim the other candidates in its ball.
template <class R>
__global__ void __launch_bounds__(kThreads)
    claim_in_batches(const __grid_constant__ Claims<R> job) {
  auto& room = *reinterpret_cast<ClaimRoom*>(shared_memory());
  const Range rows = rows_of(job.clouds, blockIdx.x);
  const Range candidates{rows.begin, count_below(job.groups, job.clouds.x.rows, rows.begin + 1)};
  const int warp = threadIdx.x / kWarp, lane = lane_index();
  const volatile int64_t* const owner = job.owner;  // atomics pass the cache by
  for (int64_t first = rows.begin; first < rows.end;) {
    const int64_t row = first + threadIdx.x;
    const bool is_open = row < rows.end && job.clouds.mask[row] && owner[row] < 0;
    const uint32_t open = __ballot_sync(kAllLanes, is_open);
    if (lane == 0) room.open[warp] = open;
    __syncthreads();
    const int in_warp = __popc(room.open[lane]), all = sum_lanes(in_warp),
              count = lesser(all, kWarp);
    const int rank = sum_lanes(lane < warp ? in_warp : 0) + __popc(open & ((1u << lane) - 1));
    if (is_open && rank < kWarp) room.next[rank] = row;
    __syncthreads();
    first = all > kWarp ? room.next[kWarp - 1] + 1 : first + kThreads;
    if (count == 0) continue;

    const bool is_covered =
        lane < warp && warp < count &&
        distance_between(job.clouds.x, room.next[warp], room.next[lane]) < job.squared_radius;
    const uint32_t covered_by = __ballot_sync(kAllLanes, is_covered);
    if (lane == 0) room.covered_by[warp] = covered_by;
    __syncthreads();
    uint32_t centres = 0;
    for (int at = 0; at < count; ++at) centres |= uint32_t{!(room.covered_by[at] & centres)} << at;
    if (centres >> warp & 1) {
      claim(job, candidates, room.next[warp]);
      if (lane == 0)
        job.centres[atomicAdd(job.centre_count, 1u)] = {
            int32_t(room.next[warp]), {int32_t(candidates.end), int32_t(rows.end)}};
    }
    __syncthreads();
  }
}

// Where centres are few, several warps share each ball.
template <class R>
__global__ void claim_the_others(const __grid_constant__ Claims<R> job) {
  const int64_t count = *job.centre_count;
  const int shares = lesser<int64_t>(warp_count() / (count + 1) + 1, kWarp);
  for (int64_t task = thread_index() / kWarp; task < count * shares; task += warp_count()) {
    const Centre centre = job.centres[task / shares];
    claim(job, {centre.others.begin, centre.others.end}, centre.row, task % shares, shares);
  }
}

}  // namespace

template <class R>
void claim_balls(const Gpu& gpu, const Claiming<R>& job) {
  const int64_t largest = validate_clouds(gpu, job.clouds);
  if (largest == 0) return;
  const int64_t points = job.clouds.x.rows;
  const DeviceBuffer<int32_t> groups(gpu, points);
  const DeviceBuffer<Centre> centres(gpu, points);
  const DeviceBuffer<uint32_t> centre_count(gpu, 1);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(points), group_candidates<R>, job.clouds, groups.data(),
                 job.owner, centre_count.data());
  const BuiltCloudTree<R> tree(gpu, {job.clouds.x, {}, 0, {groups.data()}, nullptr}, largest);
  const Claims<R> claims{job, tree.view(), tree.groups(), centres.data(), centre_count.data()};
  FRONTGI_LAUNCH(gpu, (Grid{count_of(job.clouds), kThreads, sizeof(ClaimRoom)}),
                 claim_in_batches<R>, claims);
  const int64_t blocks = std::min<int64_t>(ceil_div(points, 256), 8 * gpu.limits.multiprocessors);
  FRONTGI_LAUNCH(gpu, Grid{blocks}, claim_the_others<R>, claims);
}

template void claim_balls(const Gpu&, const Claiming<float>&);
template void claim_balls(const Gpu&, const Claiming<double>&);

}  // namespace frontgi::gpu
