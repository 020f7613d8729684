// Farthest-point sampling and the claiming of balls: a block per cloud, which measures every point.

#include "cuda/kernels.h"
#include "cuda/runtime/device.h"
#include "knn/points.h"

namespace frontgi::gpu {
namespace {

constexpr int kMostThreads = 1024;

template <class R>
FRONTGI_HOST_DEVICE int64_t count_of(const PointSet<R>& clouds) {
  return clouds.splits ? clouds.split_count - 1 : 1;
}

template <class R>
__device__ Range rows_of(const PointSet<R>& clouds, int64_t cloud) {
  return clouds.splits ? Range{clouds.splits[cloud], clouds.splits[cloud + 1]}
                       : Range{0, clouds.x.rows};
}

template <class R>
struct Peak {
  R value = -1;
  uint32_t row = kNone;

  __device__ Peak of_warp() const {
    const R most = reduce_lanes(value, kWarp, [](R a, R b) { return greater(a, b); });
    return {most, warp_least(value == most ? row : kNone)};
  }
};

template <class R>
Grid block_per_cloud(const PointSet<R>& clouds) {
  const int threads = clouds.x.rows > 4096 * count_of(clouds) ? kMostThreads : 256;
  return {count_of(clouds), threads, 2 * kWarp * sizeof(Peak<R>)};
}

template <class R>
__device__ R distance_between(Matrix<const R> x, int64_t first, int64_t second) {
  R sum = 0;
  for (int64_t axis = 0; axis < x.width; ++axis) {
    const R offset = x[first][axis] - x[second][axis];
    sum += offset * offset;
  }
  return sum;
}

struct FirstBad {
  uint32_t point, split;
};

template <class R>
__global__ void check_clouds(PointSet<R> clouds, R limit, FirstBad* bad) {
  const int64_t index = thread_index();
  if (index < clouds.x.rows && !is_usable(clouds.x[index], clouds.x.width, limit))
    atomicMin(&bad->point, static_cast<uint32_t>(index));
  if (index < clouds.split_count &&
      is_bad_offset(clouds.splits, index, clouds.split_count, clouds.x.rows)) {
    atomicMin(&bad->split, static_cast<uint32_t>(index));
  }
}

template <class R>
void validate(const Gpu& gpu, const PointSet<R>& clouds) {
  const DeviceBuffer<FirstBad> found(gpu, 1);
  const R limit = coordinate_limit<R>(clouds.x.width, false);
  fill_bytes(gpu, found.data(), 0xff, sizeof(FirstBad));
  FRONTGI_LAUNCH(gpu, Grid::of_threads(std::max(clouds.x.rows, clouds.split_count)),
                 check_clouds<R>, clouds, limit, found.data());
  const FirstBad bad = read_back(gpu, found.data());
  if (bad.point != kNone) throw_bad_point(kPointNames, bad.point, limit);
  if (bad.split != kNone) throw_bad_split(kPointNames, bad.split, clouds.x.rows);
}

template <class R>
__global__ void count_picks(Sampling<R> job, int64_t* counts) {
  const int64_t cloud = thread_index(), clouds = count_of(job.clouds);
  if (cloud <= clouds)
    counts[cloud] = cloud < clouds ? job.picks_among(rows_of(job.clouds, cloud).size()) : 0;
}

template <class R>
__global__ void __launch_bounds__(kMostThreads)
    pick_farthest(Sampling<R> job, const int64_t* starts, R* nearest, int64_t* picks) {
  const Range rows = rows_of(job.clouds, blockIdx.x),
              places{starts[blockIdx.x], starts[blockIdx.x + 1]};
  if (places.size() == 0) return;
  int64_t pick = job.first_pick(blockIdx.x, rows);
  for (int64_t place = places.begin; place < places.end; ++place) {
    if (threadIdx.x == 0) picks[place] = pick;
    Peak<R> peak;
    for (int64_t row = rows.begin + threadIdx.x; row < rows.end; row += blockDim.x) {
      const R distance = distance_between(job.clouds.x, row, pick),
              least = place == places.begin ? distance : lesser(nearest[row], distance);
      nearest[row] = least;
      if (least > peak.value) peak = {least, static_cast<uint32_t>(row)};
    }
    // Two tables take turns, so that one barrier is enough.
    Peak<R>* const by_warp = reinterpret_cast<Peak<R>*>(shared_memory()) + place % 2 * kWarp;
    peak = peak.of_warp();
    if (lane_index() == 0) by_warp[threadIdx.x / kWarp] = peak;
    __syncthreads();
    const bool has_warp = lane_index() < static_cast<int>(blockDim.x) / kWarp;
    pick = (has_warp ? by_warp[lane_index()] : Peak<R>{}).of_warp().row;
  }
}

template <class R>
__global__ void __launch_bounds__(kMostThreads) claim_in_turn(Claiming<R> job) {
  const Range rows = rows_of(job.clouds, blockIdx.x);
  for (int64_t centre = rows.begin; centre < rows.end; ++centre) {
    if (!job.clouds.mask[centre] || job.owner[centre] >= 0) continue;
    __syncthreads();  // every thread has seen that it has no owner
    for (int64_t row = rows.begin + threadIdx.x; row < rows.end; row += blockDim.x) {
      if (job.owner[row] < 0 && distance_between(job.clouds.x, row, centre) < job.squared_radius)
        job.owner[row] = centre;
    }
    __syncthreads();
  }
}

}  // namespace

template <class R>
void farthest_points(const Gpu& gpu, const Sampling<R>& job, const AllocatePicks& allocate) {
  validate(gpu, job.clouds);
  const int64_t clouds = count_of(job.clouds);
  const DeviceBuffer<int64_t> starts(gpu, clouds + 1);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(clouds + 1), count_picks<R>, job, starts.data());
  exclusive_sum(gpu, starts.data(), clouds + 1);
  int64_t* const picks = allocate(read_back(gpu, starts.data() + clouds));
  const DeviceBuffer<R> nearest(gpu, job.clouds.x.rows);
  FRONTGI_LAUNCH(gpu, block_per_cloud(job.clouds), pick_farthest<R>, job, starts.data(),
                 nearest.data(), picks);
}

template <class R>
void claim_balls(const Gpu& gpu, const Claiming<R>& job) {
  validate(gpu, job.clouds);
  fill_bytes(gpu, job.owner, 0xff, job.clouds.x.rows * sizeof(int64_t));
  FRONTGI_LAUNCH(gpu, block_per_cloud(job.clouds), claim_in_turn<R>, job);
}

#define FRONTGI_INSTANTIATE(R)                                                         \
  template void farthest_points(const Gpu&, const Sampling<R>&, const AllocatePicks&); \
  template void claim_balls(const Gpu&, const Claiming<R>&);
FRONTGI_FOR_EACH_REAL(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
