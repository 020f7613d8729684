// A stable radix sort by one block of threads, for lists so short that launches would take longer.
#pragma once

#include "cuda/runtime/device.h"

namespace frontgi::gpu {

class BlockSort {
 public:
  static constexpr int kWarps = 32, kThreads = kWarps * kWarp, kDigitBits = 8,
                       kDigits = 1 << kDigitBits;

  // The sort's counters, which are in shared memory.
  struct Counters {
    uint32_t of[kDigits][kWarps + 1];  // the odd stride spreads a warp's digits over the banks
    uint32_t of_warp[kWarps];
  };

  __device__ BlockSort(const uint32_t* keys, uint32_t count) : keys_(keys), count_(count) {}

  // The indices in the order of their keys, in one half of `room`. Null if that is how they are.
  __device__ const int32_t* order(int bits, int32_t* room) const {
    bool descends = false;
    for (uint32_t index = threadIdx.x + 1; index < count_; index += kThreads)
      descends |= keys_[index] < keys_[index - 1];
    if (!__syncthreads_or(descends)) return nullptr;
    const int32_t* from = nullptr;
    for (int shift = 0; shift < bits; shift += kDigitBits) {
      int32_t* const to = from == room ? room + count_ : room;
      sort_by_digit(from, to, shift);
      from = to;
    }
    return from;
  }

 private:
  __device__ static Counters& counters() { return *reinterpret_cast<Counters*>(shared_memory()); }

  // Each warp takes a run of the list in order, and has its own counter for each digit.
  __device__ void sort_by_digit(const int32_t* from, int32_t* to, int shift) const {
    const int warp = threadIdx.x / kWarp, lane = lane_index();
    const Range run = Range{0, count_}.part(warp, kWarps);
    const auto index_at = [&](uint32_t place) -> int32_t { return from ? from[place] : place; };
    const auto digit_of = [&](int32_t index) { return keys_[index] >> shift & (kDigits - 1); };
    for (int digit = lane; digit < kDigits; digit += kWarp) counters().of[digit][warp] = 0;
    __syncwarp();
    for (uint32_t place = run.begin + lane; place < run.end; place += kWarp)
      atomicAdd(&counters().of[digit_of(index_at(place))][warp], 1u);
    turn_counts_into_places();

    for (uint32_t first = run.begin; first < run.end; first += kWarp) {
      const bool is_live = first + lane < run.end;
      const int32_t index = is_live ? index_at(first + lane) : 0;
      const uint32_t digit = is_live ? digit_of(index) : kDigits;
      const uint32_t alike = __match_any_sync(kAllLanes, digit),
                     rank = __popc(alike & ((1u << lane) - 1));
      if (is_live) to[counters().of[digit][warp] + rank] = index;
      __syncwarp();
      if (is_live && rank == 0) counters().of[digit][warp] += __popc(alike);
      __syncwarp();
    }
    __syncthreads();
  }

  // An exclusive sum, by digit and then by warp.
  __device__ static void turn_counts_into_places() {
    constexpr int kOwn = kDigits * kWarps / kThreads;
    const int warp = threadIdx.x / kWarp, lane = lane_index();
    uint32_t* const own = &counters().of[threadIdx.x * kOwn / kWarps][threadIdx.x * kOwn % kWarps];
    __syncthreads();
    uint32_t total = 0, place = 0;
    for (int next = 0; next < kOwn; ++next) total += own[next];
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const uint32_t other = __shfl_xor_sync(kAllLanes, total, distance);
      place += lane & distance ? other : 0;
      total += other;
    }
    if (lane == 0) counters().of_warp[warp] = total;
    __syncthreads();
    place += sum_lanes(lane < warp ? counters().of_warp[lane] : 0);
    for (int next = 0; next < kOwn; ++next) {
      const uint32_t count = own[next];
      own[next] = place;
      place += count;
    }
    __syncthreads();
  }

  const uint32_t* const keys_;
  const uint32_t count_;
};

}  // namespace frontgi::gpu
