// Threads, warps and 16-byte accesses.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "cuda/runtime/platform.h"

#ifdef __CUDACC__
#define FRONTGI_UNROLL _Pragma("unroll")
#define FRONTGI_UNROLL_4 _Pragma("unroll 4")
#define FRONTGI_INLINE __device__ __forceinline__
#else
#define FRONTGI_UNROLL
#define FRONTGI_UNROLL_4
#define FRONTGI_INLINE inline
#endif

#define FRONTGI_LAUNCH(gpu, grid, kernel, ...) launch(gpu, #kernel, grid, kernel, __VA_ARGS__)

namespace frontgi::gpu {

inline constexpr int kWarp = 32;
inline constexpr uint32_t kAllLanes = ~0u;

// "No index yet", for atomicMin.
inline constexpr uint32_t kNone = ~0u;

template <class R>
inline constexpr R kInfinity = std::numeric_limits<R>::infinity();

__device__ inline int64_t thread_index() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ inline int lane_index() {
  return threadIdx.x % kWarp;
}

__device__ inline int64_t warp_count() {
  return int64_t{gridDim.x} * blockDim.x / kWarp;
}

template <class T>
__device__ T lesser(T first, T second) {
  return second < first ? second : first;
}

template <class T>
__device__ T greater(T first, T second) {
  return second > first ? second : first;
}

// Over each aligned run of `lanes`, in a fixed order. The whole warp must call it.
template <class T, class Combine>
__device__ T reduce_lanes(T value, int lanes, Combine combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

template <class T>
__device__ T sum_lanes(T value, int lanes = kWarp) {
  return reduce_lanes(value, lanes, [](T first, T second) { return first + second; });
}

// The lanes of this thread's group, which is an aligned run of `lanes`. Its threads hold
// consecutive blocks of a row, and have left if the row has no more than `blocks`.
__device__ inline uint32_t group_mask(int32_t block, int32_t blocks, int lanes) {
  const int present = lesser(blocks - (block & ~(lanes - 1)), lanes);
  return kAllLanes >> (kWarp - present) << (lane_index() & ~(lanes - 1));
}

// Over each aligned run of 2^bits lanes, where only one group of the warp need make the call.
template <class R>
FRONTGI_INLINE R sum_in_group(R value, int bits, uint32_t group) {
  FRONTGI_UNROLL
  for (int bit = 0; bit < 5; ++bit) {
    if (bit >= bits) break;
    value += __shfl_xor_sync(group, value, 1 << bit);
  }
  return value;
}

// Many threads may do so at once. Reading first spares all but a few of them the atomic.
__device__ inline void raise_flag(uint32_t* flag) {
  if (*flag == 0) atomicMax(flag, 1u);
}

__device__ inline int64_t count_below(const uint32_t* sorted, int64_t count, int64_t value) {
  return first_where({0, count}, [&](int64_t index) { return sorted[index] >= value; });
}

__device__ inline float widen(float value) {
  return value;
}

__device__ inline double widen(double value) {
  return value;
}

__device__ inline float widen(BFloat16 value) {
  return std::bit_cast<float>(uint32_t{static_cast<uint16_t>(value)} << 16);
}

template <class T>
__device__ T narrow(Real<T> value) {
  if constexpr (std::is_same_v<T, Half>) {
    return to_half(value);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return to_bfloat16(value);
  } else {
    return value;
  }
}

// NaN passes, as in torch.
template <class R>
__device__ R relu(R value) {
  return value < 0 ? 0 : value;
}

// Adjacent elements that move in one instruction.
template <class T, int Count>
struct alignas(sizeof(T) * Count) Packet {
  T at[Count];
};

template <class T>
inline constexpr int kFullPacket = 16 / sizeof(T);

template <int Count, class T>
__device__ Packet<T, Count> load_packet(const T* from) {
  return *reinterpret_cast<const Packet<T, Count>*>(from);
}

template <int Count, class T>
__device__ void store_packet(T* to, const Real<T> (&values)[Count]) {
  Packet<T, Count> packet;
  FRONTGI_UNROLL
  for (int index = 0; index < Count; ++index) packet.at[index] = narrow<T>(values[index]);
  *reinterpret_cast<Packet<T, Count>*>(to) = packet;
}

// Whether rows can be read in aligned packets of `count`. True for an absent matrix.
template <class T>
FRONTGI_HOST_DEVICE bool has_packets_of(Matrix<T> matrix, int count) {
  return !matrix || (reinterpret_cast<uintptr_t>(matrix.data) % (count * sizeof(T)) == 0 &&
                     matrix.width % count == 0 && matrix.stride % count == 0);
}

// The lanes that share a row: a power of two, and a sub-warp where the row is narrow.
inline int lanes_for(int64_t packets) {
  return std::bit_ceil(static_cast<uint32_t>(std::clamp<int64_t>(packets, 1, kWarp)));
}

inline int log2_of(uint32_t power_of_two) {
  return std::countr_zero(power_of_two);
}

template <class T>
T read_back(const Gpu& gpu, const T* device) {
  T host;
  copy_to_host(gpu, &host, device, sizeof host);
  return host;
}

}  // namespace frontgi::gpu
