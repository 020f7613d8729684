// Stands in for cuda/runtime/platform.h, so that the kernels and their launch logic run on the
// host. "Device" memory is the host's, and torch's CPU matmul stands in for cuBLAS.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "cuda/runtime/gpu.h"
#include "threads.h"

#define FRONTGI_TORCH_BACKEND(function) aoti_torch_cpu_##function
#define FRONTGI_TORCH_STREAM(device, stream) 0

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)

namespace frontgi::gpu {

using emulation::blockDim, emulation::blockIdx, emulation::gridDim, emulation::threadIdx;

inline constexpr bool kTensorsOnDevice = false;

// A small GPU, so that small inputs make blocks loop, features slice and rows split. To count
// launches, it has the sizes of an H100.
inline GpuLimits limits_of(int) {
  if (emulation::is_full_size) return {132, 50 << 20, 227 << 10, 90, 4096, 1 << 15};
  return {2, 32 << 10, 99 << 10, 86, 300, 1000};
}

inline const char* obstacle() {
  return "";
}

inline void fill_bytes(const Gpu&, void* data, int value, int64_t bytes) {
  if (bytes > 0) std::memset(data, value, bytes);
}

inline void copy_to_host(const Gpu&, void* host, const void* device, int64_t bytes) {
  emulation::record("wait");
  std::memcpy(host, device, bytes);
}

template <class Key>
void sort_pairs(const Gpu&, const Key* keys, Key* sorted_keys, const int32_t* values,
                int32_t* sorted_values, int64_t count, int bits) {
  emulation::record("sort");
  const Key mask = bits == 8 * sizeof(Key) ? ~Key{0} : (Key{1} << bits) - 1;
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t index) { return keys[index] & mask; });
  for (int64_t index = 0; index < count; ++index) {
    sorted_keys[index] = keys[order[index]];
    sorted_values[index] = values[order[index]];
  }
}

inline void exclusive_sum(const Gpu&, int64_t* values, int64_t count) {
  int64_t total = 0;
  for (int64_t index = 0; index < count; ++index)
    values[index] = std::exchange(total, total + values[index]);
}

template <class... Parameters, class... Arguments>
void launch(const Gpu&, const char* name, Grid grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  emulation::record(name);
  emulation::run_grid(grid.blocks, grid.threads, grid.shared_bytes, [&] { kernel(arguments...); });
}

using emulation::shared_memory;

inline float widen(Half value) {
  return std::bit_cast<_Float16>(value);
}

inline Half to_half(float value) {
  return std::bit_cast<Half>(static_cast<_Float16>(value));
}

inline BFloat16 to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<BFloat16>(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline void __syncthreads() {
  emulation::block_barrier();
}

inline bool __syncthreads_or(bool vote) {
  return emulation::any_in_block(vote);
}

inline void assert_on_device(bool holds, const char* message) {
  if (!holds) emulation::fail(message);
}

template <class T>
inline constexpr bool kHasTensorCores = sizeof(T) <= 4;

inline float to_tf32(float value) {
  const uint32_t rounded = (std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffu;
  return value != value ? value : std::bit_cast<float>(rounded);
}

// By the fragment layouts of mma.m16n8k16 and mma.m16n8k8 in the PTX manual.
template <class T>
void multiply_16_by_8(const uint32_t (&left)[4], const uint32_t (&right)[2], float* upper,
                      float* lower) {
  const auto element = [](uint32_t bits, int index) {
    if (std::is_same_v<T, float>) return std::bit_cast<float>(bits & ~0x1fffu);
    bits >>= 16 * index;
    return std::is_same_v<T, Half> ? widen(static_cast<Half>(bits))
                                   : std::bit_cast<float>(bits << 16);
  };
  const uint32_t brought[] = {left[0], left[1], left[2], left[3], right[0], right[1]};
  const emulation::LaneWords* const lanes = emulation::exchange_words(brought, sizeof brought);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int cell = 0; cell < 4; ++cell) {
    const int is_lower = cell / 2, column = 2 * t + cell % 2;
    float sum = (is_lower ? lower : upper)[cell % 2];
    for (int word = 0; word < 8; ++word) {
      const uint32_t a = lanes[4 * g + word % 4][word / 4 * 2 + is_lower],
                     b = lanes[4 * column + word % 4][4 + word / 4];
      for (size_t index = 0; index < 4 / sizeof(T); ++index)
        sum += element(a, index) * element(b, index);
    }
    (is_lower ? lower : upper)[cell % 2] = sum;
  }
}

inline void load_fragments(uint32_t (&to)[4], const void* row) {
  const uint64_t* const rows = emulation::exchange_in_warp(reinterpret_cast<uint64_t>(row));
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::memcpy(to + matrix,
                reinterpret_cast<const uint32_t*>(rows[8 * matrix + threadIdx.x % 32 / 4]) +
                    threadIdx.x % 4,
                4);
  }
}

inline void prefetch(const void*) {}

inline void start_copy(void* shared, const void* global) {
  struct alignas(16) Bytes {
    char at[16];
  };
  *static_cast<Bytes*>(shared) = *static_cast<const Bytes*>(global);
}

inline void finish_copies() {}

inline void __syncwarp() {
  emulation::exchange_in_warp(0);
}

template <class T>
T __shfl_sync(uint32_t lanes, T value, int from) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  if (!(lanes >> from % 32 & 1)) emulation::fail("a shuffle reads a lane that it does not name");
  std::memcpy(&value, emulation::exchange_in_warp(bits, lanes) + from % 32, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(uint32_t lanes, T value, int distance) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 ^ distance);
}

inline uint32_t __ballot_sync(uint32_t, bool vote) {
  const uint64_t* const votes = emulation::exchange_in_warp(vote);
  uint32_t ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

inline uint32_t __match_any_sync(uint32_t, uint32_t value) {
  const uint64_t* const values = emulation::exchange_in_warp(value);
  uint32_t alike = 0;
  for (int lane = 0; lane < 32; ++lane) alike |= uint32_t{values[lane] == value} << lane;
  return alike;
}

inline uint32_t warp_least(uint32_t value) {
  const uint64_t* const values = emulation::exchange_in_warp(value);
  return *std::min_element(values, values + 32);
}

inline int __ffs(uint32_t bits) {
  return bits ? std::countr_zero(bits) + 1 : 0;
}

inline int __popc(uint32_t bits) {
  return std::popcount(bits);
}

// One thread runs at a time. Only integers: the kernels must not use floating-point atomics.
template <std::integral T>
T atomicAdd(T* at, T value) {
  return std::exchange(*at, *at + value);
}

template <std::integral T>
void atomicMin(T* at, T value) {
  *at = std::min(*at, value);
}

template <std::integral T>
void atomicMax(T* at, T value) {
  *at = std::max(*at, value);
}

}  // namespace frontgi::gpu
