// Every way in which the kernels reach CUDA. The tests replace this one header to run the same
// kernels and launch logic on the host.
#pragma once

#include <cuda_runtime.h>

#include "cuda/runtime/gpu.h"

// torch's matmul and current stream. Only cuda/ops expands these.
#define FRONTGI_TORCH_BACKEND(function) aoti_torch_cuda_##function
#define FRONTGI_TORCH_STREAM(device, stream) aoti_torch_get_current_cuda_stream(device, stream)

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace frontgi::gpu {

inline constexpr bool kTensorsOnDevice = true;

void check(cudaError_t status, const char* what);

GpuLimits limits_of(int device);

void fill_bytes(const Gpu& gpu, void* data, int value, int64_t bytes);

// The only call that makes the host wait.
void copy_to_host(const Gpu& gpu, void* host, const void* device, int64_t bytes);

// Stable, on the lowest `bits` of the keys.
template <class Key>
void sort_pairs(const Gpu& gpu, const Key* keys, Key* sorted_keys, const int32_t* values,
                int32_t* sorted_values, int64_t count, int bits);

void exclusive_sum(const Gpu& gpu, int64_t* values, int64_t count);

#ifdef __CUDACC__

template <class... Parameters, class... Arguments>
void launch(const Gpu& gpu, const char* name, Grid grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) check(cudaErrorInvalidConfiguration, name);
  if (grid.shared_bytes > 48 << 10) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               gpu.limits.shared_bytes),
          name);
  }
  kernel<<<grid.blocks, grid.threads, grid.shared_bytes, static_cast<cudaStream_t>(gpu.stream)>>>(
      arguments...);
  check(cudaGetLastError(), name);
}

__device__ inline char* shared_memory() {
  extern __shared__ __align__(32) char memory[];
  return memory;
}

__device__ inline float widen(Half value) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(value)));
}

__device__ inline Half to_half(float value) {
  return Half{__half_as_ushort(__float2half_rn(value))};
}

__device__ inline BFloat16 to_bfloat16(float value) {
  return BFloat16{__bfloat16_as_ushort(__float2bfloat16_rn(value))};
}

__device__ inline uint32_t warp_least(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(~0u, value);
#else
  for (int distance = 16; distance > 0; distance /= 2)
    value = min(value, __shfl_xor_sync(~0u, value, distance));
  return value;
#endif
}

#endif

}  // namespace frontgi::gpu
