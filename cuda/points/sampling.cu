// Farthest-point sampling. A block of threads takes each cloud, since each pick needs the one
// before.
//
// Every bin and every family of 32 bins keeps its *peak*: its point that is farthest from the
// picks. A pick changes only those whose box is nearer than their peak, which are soon a handful.
// Until then, the whole GPU serves each pick of a large cloud.

#include "cuda/points/clouds.h"

namespace frontgi::gpu {
namespace {

constexpr int kThreads = kWarp * kWarp;

// One block measures all the points of such a cloud sooner than it would walk a tree.
constexpr int64_t kMostUnpruned = 2048;
constexpr int kUnprunedThreads = 256;

template <class R>
struct alignas(2 * sizeof(R)) Peak {
  R value = -1;
  uint32_t row = kNone;

  __device__ Peak higher(Peak other) const {
    return other.value > value || (other.value == value && other.row < row) ? other : *this;
  }

  __device__ Peak of_warp() const {
    R most;
    if constexpr (std::is_same_v<R, float>) {  // whose bits order as it does, with -1 lowest
      most =
          std::bit_cast<float>(~warp_least(~std::bit_cast<uint32_t>(value) ^ 1u << 31) ^ 1u << 31);
    } else {
      most = reduce_lanes(value, kWarp, [](R a, R b) { return greater(a, b); });
    }
    return {most, warp_least(value == most ? row : kNone)};
  }

  // Calls must alternate between the two halves of `by_warp`, so that one barrier is enough.
  __device__ Peak of_block(Peak* by_warp) const {
    const Peak own = of_warp();
    if (lane_index() == 0) by_warp[threadIdx.x / kWarp] = own;
    __syncthreads();
    return (lane_index() < int(blockDim.x) / kWarp ? by_warp[lane_index()] : Peak{}).of_warp();
  }
};

template <class R>
struct Picking : Sampling<R> {
  const int64_t* starts;  // of each cloud's picks
  int64_t* picks;
  R* nearest;  // by position: the distance to the nearest pick
  CloudTree<R> tree = {};
  // Two clouds may share a bin or a family, so these are by its number plus the cloud's.
  Peak<R>*bin_peaks = nullptr, *family_peaks = nullptr;

  __device__ Range places_of(int64_t cloud) const { return {starts[cloud], starts[cloud + 1]}; }
};

template <class R>
__global__ void count_picks(Sampling<R> job, int64_t* counts) {
  const int64_t cloud = thread_index(), clouds = count_of(job.clouds);
  if (cloud <= clouds)
    counts[cloud] = cloud < clouds ? job.picks_among(cloud, rows_of(job.clouds, cloud).size()) : 0;
}

template <class R>
__global__ void __launch_bounds__(kUnprunedThreads)
    pick_among_all(const __grid_constant__ Picking<R> job) {
  const Range rows = rows_of(job.clouds, blockIdx.x), places = job.places_of(blockIdx.x);
  if (places.size() == 0) return;
  int64_t pick = job.first_pick(blockIdx.x, rows);
  for (int64_t place = places.begin; place < places.end; ++place) {
    if (threadIdx.x == 0) job.picks[place] = pick;
    Peak<R> peak;
    for (int64_t row = rows.begin + threadIdx.x; row < rows.end; row += blockDim.x) {
      const R distance = distance_between(job.clouds.x, row, pick),
              least = place == places.begin ? distance : lesser(job.nearest[row], distance);
      job.nearest[row] = least;
      if (least > peak.value) peak = {least, static_cast<uint32_t>(row)};
    }
    pick = peak.of_block(reinterpret_cast<Peak<R>*>(shared_memory()) + place % 2 * kWarp).row;
  }
}

// One cloud's part of the tree.
template <class R>
struct Cloud {
  const Picking<R>& job;
  const int64_t index;
  const Range rows = rows_of(job.clouds, index), places = job.places_of(index);
  const Range bins = nodes_over(rows), families = nodes_over(bins);
  Peak<R>*const bin_peaks = job.bin_peaks + index, *const family_peaks = job.family_peaks + index;

  __device__ bool may_change(int64_t bin, const R* pick) const {
    return holds(bins, bin) && job.tree.bound_of_bin(bin, pick) < bin_peaks[bin].value;
  }

  // A warp shrinks the distances of one bin to a new pick.
  __device__ void approach(int64_t bin, const R* pick, bool is_first) const {
    const int64_t position = bin * kBin + lane_index();
    Peak<R> peak;
    if (holds(rows, position)) {
      const R before = is_first ? kInfinity<R> : job.nearest[position];
      peak = {lesser(before, job.tree.distance_to(position, pick)),
              uint32_t(job.tree.bins.ids[position])};
      job.nearest[position] = peak.value;
    }
    peak = peak.of_warp();
    if (lane_index() == 0) bin_peaks[bin] = peak;
  }

  // A warp recomputes one family's largest distance.
  __device__ void refresh(int64_t family) const {
    const int64_t bin = family * kWarp + lane_index();
    const Peak<R> peak = (holds(bins, bin) ? bin_peaks[bin] : Peak<R>{}).of_warp();
    if (lane_index() == 0) family_peaks[family] = peak;
  }

  // The whole block finds the farthest point.
  __device__ int64_t farthest(Peak<R>* by_warp) const {
    Peak<R> peak;
    for (int64_t family = families.begin + threadIdx.x; family < families.end; family += kThreads)
      peak = peak.higher(family_peaks[family]);
    return peak.of_block(by_warp).row;
  }
};

// One of each cloud's first picks, with `blocks` blocks to a cloud and a family at a time to a
// block. It reads the families' peaks of one launch, and writes those of the next.
template <class R>
__global__ void __launch_bounds__(kThreads)
    pick_together(const __grid_constant__ Picking<R> job, int64_t turn, int blocks,
                  Peak<R>* earlier) {
  const Cloud<R> cloud{job, blockIdx.x / blocks};
  if (turn >= cloud.places.size()) return;
  Cloud<R> before{job,        cloud.index,    cloud.rows,      cloud.places,
                  cloud.bins, cloud.families, cloud.bin_peaks, earlier + cloud.index};
  const int64_t pick = turn == 0 ? job.first_pick(cloud.index, cloud.rows)
                                 : before.farthest(reinterpret_cast<Peak<R>*>(shared_memory()));
  if (blockIdx.x % blocks == 0 && threadIdx.x == 0) job.picks[cloud.places.begin + turn] = pick;
  for (int64_t family = cloud.families.begin + blockIdx.x % blocks; family < cloud.families.end;
       family += blocks) {
    const int64_t bin = family * kWarp + threadIdx.x / kWarp;
    const bool changes =
        turn == 0 ? holds(cloud.bins, bin) : cloud.may_change(bin, job.clouds.x[pick]);
    if (changes) cloud.approach(bin, job.clouds.x[pick], turn == 0);
    __syncthreads();
    if (threadIdx.x < kWarp) cloud.refresh(family);
  }
}

template <class R>
struct PickRoom {
  Peak<R> by_warp[kWarp];
  uint32_t near[kThreads];  // the families that a pick may change
  uint32_t counts[2];       // of those, in turns
};

// The picks from `turn` on. Warp w takes bin w of each family that is near.
template <class R>
__global__ void __launch_bounds__(kThreads)
    pick_in_tree(const __grid_constant__ Picking<R> job, int64_t turn) {
  const Cloud<R> cloud{job, blockIdx.x};
  auto& room = *reinterpret_cast<PickRoom<R>*>(shared_memory());
  const int warp = threadIdx.x / kWarp;
  if (threadIdx.x < 2) room.counts[threadIdx.x] = 0;
  int side = 0;
  for (int64_t place = cloud.places.begin + turn; place < cloud.places.end; ++place) {
    const int64_t row = cloud.farthest(room.by_warp);
    const R* const pick = job.clouds.x[row];
    if (threadIdx.x == 0) job.picks[place] = row;
    for (int64_t first = cloud.families.begin; first < cloud.families.end;
         first += kThreads, side ^= 1) {
      const int64_t own = first + threadIdx.x;
      if (own < cloud.families.end &&
          job.tree.bound_of_family(own, pick) < cloud.family_peaks[own].value)
        room.near[atomicAdd(&room.counts[side], 1u)] = own;
      __syncthreads();
      const int count = room.counts[side];
      if (threadIdx.x == 0) room.counts[side ^ 1] = 0;
      for (int done = 0; done < count; done += kWarp) {
        const auto bin_of = [&](int lane) {
          return int64_t{room.near[done + lane]} * kWarp + warp;
        };
        const bool changes =
            done + lane_index() < count && cloud.may_change(bin_of(lane_index()), pick);
        for (uint32_t left = __ballot_sync(kAllLanes, changes); left; left &= left - 1)
          cloud.approach(bin_of(__ffs(left) - 1), pick, false);
      }
      __syncthreads();
      for (int at = warp; at < count; at += kWarp) cloud.refresh(room.near[at]);
      __syncthreads();
    }
  }
}

template <class R>
void pick_with_tree(const Gpu& gpu, Picking<R> job, int64_t largest, int64_t picks) {
  const int64_t clouds = count_of(job.clouds), bins = ceil_div(job.clouds.x.rows, kBin),
                families = ceil_div(bins, kWarp) + clouds;
  const BuiltCloudTree<R> tree(gpu, job.clouds, largest);
  const DeviceBuffer<Peak<R>> bin_peaks(gpu, bins + clouds), family_peaks(gpu, 2 * families);
  job.tree = tree.view(), job.bin_peaks = bin_peaks.data();

  // Pick t changes about 3 / t of the bins, and a launch takes as long as one block does for 300.
  const int64_t together = std::clamp<int64_t>(largest / (100 * kBin), 1, picks);
  const int blocks =
      std::clamp<int64_t>(2 * gpu.limits.multiprocessors / clouds, 1, ceil_div(largest, kThreads));
  Peak<R>* earlier = family_peaks.data() + families;
  job.family_peaks = family_peaks.data();
  for (int64_t turn = 0; turn < together; ++turn) {
    std::swap(job.family_peaks, earlier);
    FRONTGI_LAUNCH(gpu, (Grid{clouds * blocks, kThreads, kWarp * sizeof(Peak<R>)}),
                   pick_together<R>, job, turn, blocks, earlier);
  }
  FRONTGI_LAUNCH(gpu, (Grid{clouds, kThreads, sizeof(PickRoom<R>)}), pick_in_tree<R>, job,
                 together);
}

}  // namespace

template <class R>
void farthest_points(const Gpu& gpu, const Sampling<R>& sampling, const AllocatePicks& allocate) {
  const int64_t largest = validate_clouds(gpu, sampling.clouds), clouds = count_of(sampling.clouds);
  const DeviceBuffer<int64_t> starts(gpu, clouds + 1);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(clouds + 1), count_picks<R>, sampling, starts.data());
  exclusive_sum(gpu, starts.data(), clouds + 1);
  const int64_t total = read_back(gpu, starts.data() + clouds);
  const DeviceBuffer<R> nearest(gpu, sampling.clouds.x.rows);
  const Picking<R> job{sampling, starts.data(), allocate(total), nearest.data()};
  if (total == 0) return;
  if (largest > kMostUnpruned) return pick_with_tree(gpu, job, largest, total);
  FRONTGI_LAUNCH(gpu, (Grid{clouds, kUnprunedThreads, 2 * kWarp * sizeof(Peak<R>)}),
                 pick_among_all<R>, job);
}

template void farthest_points(const Gpu&, const Sampling<float>&, const AllocatePicks&);
template void farthest_points(const Gpu&, const Sampling<double>&, const AllocatePicks&);

}  // namespace frontgi::gpu
