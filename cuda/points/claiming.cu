// The claiming of balls, by a block of threads for each cloud. It takes the next 32 points that may
// claim and have no owner, and decides among them which do. Each of those then has a warp walk the
// tree. Where balls overlap, the lowest row wins, as it would have in turn.

#include "cuda/points/clouds.h"

namespace frontgi::gpu {
namespace {

constexpr int kThreads = kWarp * kWarp;

struct ClaimRoom {
  uint32_t open[kWarp];        // by warp: which of its rows may claim and have no owner
  uint32_t next[kWarp];        // the first of those rows
  uint32_t covered_by[kWarp];  // for each of them: the earlier ones in whose ball it is
};

// A warp claims one ball. "No owner" is all ones, so it loses to any row.
template <class R>
__device__ void claim(const Claiming<R>& job, const CloudTree<R>& tree, Range rows,
                      int64_t centre) {
  const R* const point = job.clouds.x[centre];
  const Range bins = nodes_over(rows), families = nodes_over(bins);
  const auto for_each_near = [&](int64_t first, Range nodes, const auto& bound, const auto& visit) {
    const int64_t own = first + lane_index();
    const bool is_near = holds(nodes, own) && bound(own) < job.squared_radius;
    for (uint32_t left = __ballot_sync(kAllLanes, is_near); left; left &= left - 1)
      visit(first + __ffs(left) - 1);
  };
  const auto in_bin = [&](int64_t bin) {
    const int64_t position = bin * kBin + lane_index();
    if (holds(rows, position) && tree.distance_to(position, point) < job.squared_radius)
      atomicMin(reinterpret_cast<unsigned long long*>(job.owner + tree.bins.ids[position]),
                0ull + centre);
  };
  const auto in_family = [&](int64_t family) {
    for_each_near(
        family * kWarp, bins, [&](int64_t bin) { return tree.bound_of_bin(bin, point); }, in_bin);
  };
  for (int64_t first = families.begin; first < families.end; first += kWarp)
    for_each_near(
        first, families, [&](int64_t family) { return tree.bound_of_family(family, point); },
        in_family);
}

template <class R>
__global__ void __launch_bounds__(kThreads)
    claim_in_batches(const __grid_constant__ Claiming<R> job,
                     const __grid_constant__ CloudTree<R> tree) {
  auto& room = *reinterpret_cast<ClaimRoom*>(shared_memory());
  const Range rows = rows_of(job.clouds, blockIdx.x);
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
    if (centres >> warp & 1) claim(job, tree, rows, room.next[warp]);
    __syncthreads();
  }
}

}  // namespace

template <class R>
void claim_balls(const Gpu& gpu, const Claiming<R>& job) {
  const int64_t largest = validate_clouds(gpu, job.clouds);
  if (largest == 0) return;
  fill_bytes(gpu, job.owner, 0xff, job.clouds.x.rows * sizeof(int64_t));
  const BuiltCloudTree<R> tree(gpu, job.clouds, largest);
  FRONTGI_LAUNCH(gpu, (Grid{count_of(job.clouds), kThreads, sizeof(ClaimRoom)}),
                 claim_in_batches<R>, job, tree.view());
}

template void claim_balls(const Gpu&, const Claiming<float>&);
template void claim_balls(const Gpu&, const Claiming<double>&);

}  // namespace frontgi::gpu
