// A WarpList of up to 64 float candidates that stays in registers. Lane l holds places l and 32 +
// l.
#pragma once

#include "cuda/knn/warp_list.h"

namespace frontgi::gpu {

template <int Rows>
class RegisterList {
 public:
  __device__ RegisterList(float largest_key, int32_t size)
      : worst_(packed({largest_key, kVacant})), last_(size - 1) {
    for (Key& key : keys_) key = worst_;
  }

  __device__ Candidate<float> worst() const { return unpacked(worst_); }

  __device__ void offer(Candidate<float> mine) {
    const Key key = packed(mine);
    const bool passes = mine.id >= 0 && key < worst_;
    uint32_t passing = __ballot_sync(kAllLanes, passes);
    if (passing == 0) return;
    if (__popc(passing) > kMostInserted) {
      merge(passes ? key : INT64_MAX);
    } else {
      for (; passing; passing &= passing - 1)
        insert(__shfl_sync(kAllLanes, key, __ffs(passing) - 1));
    }
    worst_ = __shfl_sync(kAllLanes, last_ < kWarp ? keys_[0] : keys_[Rows - 1], last_ % kWarp);
  }

  __device__ void copy_to(const WarpList<float>& list) const {
    __syncwarp();
    FRONTGI_UNROLL
    for (int row = 0; row < Rows; ++row) {
      if (row * kWarp + lane_index() <= last_)
        list.set(row * kWarp + lane_index(), unpacked(keys_[row]));
    }
    __syncwarp();
  }

 private:
  // The distance's bits above the id, which orders as the candidates do. Only the reach of an empty
  // ball is negative.
  using Key = int64_t;

  // The most arrivals that are inserted one by one. More are faster to sort.
  static constexpr int kMostInserted = 10;

  __device__ static Key packed(Candidate<float> candidate) {
    return uint64_t{std::bit_cast<uint32_t>(candidate.distance)} << 32 | uint32_t(candidate.id);
  }
  __device__ static Candidate<float> unpacked(Key key) {
    return {std::bit_cast<float>(int32_t(key >> 32)), int32_t(key)};
  }

  __device__ void insert(Key key) {
    Key last_of_row = INT64_MIN;
    FRONTGI_UNROLL
    for (Key& own : keys_) {
      const Key rotated = __shfl_sync(kAllLanes, own, lane_index() + kWarp - 1);
      const Key before = lane_index() == 0 ? last_of_row : rotated;
      own = key < own ? greater(before, key) : own;
      last_of_row = rotated;
    }
  }

  // Batcher's merge: sorts each bitonic run of `Length` lanes.
  template <int Length>
  __device__ static Key sort_bitonic(Key key, bool ascends) {
    FRONTGI_UNROLL
    for (int distance = Length / 2; distance > 0; distance /= 2) {
      const Key other = __shfl_xor_sync(kAllLanes, key, distance);
      key = (other < key) == (((lane_index() & distance) == 0) == ascends) ? other : key;
    }
    return key;
  }

  template <int Length = kWarp>
  __device__ static Key sort_descending(Key key) {
    if constexpr (Length > 2) key = sort_descending<Length / 2>(key);
    return sort_bitonic<Length>(key, lane_index() & Length);
  }

  // The lesser of an ascending and a descending row, lane by lane, is their better half, and
  // bitonic.
  __device__ void merge(Key key) {
    Key best = lesser(keys_[Rows - 1], sort_descending(key));
    if constexpr (Rows == 2) {
      best = sort_bitonic<kWarp>(best, false);
      keys_[1] = sort_bitonic<kWarp>(greater(keys_[0], best), true);
      best = lesser(keys_[0], best);
    }
    keys_[0] = sort_bitonic<kWarp>(best, true);
  }

  Key keys_[Rows], worst_;
  const int32_t last_;
};

}  // namespace frontgi::gpu
