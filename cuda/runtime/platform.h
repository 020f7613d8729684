// Every way in which the kernels reach CUDA. The tests replace this one header to run the same
// kernels and launch logic on the host.
#pragma once

#include <cuda_runtime.h>

#include <cassert>

#include "cuda/runtime/gpu.h"

// torch's matmul and current stream. Only cuda/ops expands these.
#define FRONTGI_TORCH_BACKEND(function) aoti_torch_cuda_##function
#define FRONTGI_TORCH_STREAM(device, stream) aoti_torch_get_current_cuda_stream(device, stream)

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#endif

namespace frontgi::gpu {

inline constexpr bool kTensorsOnDevice = true;

void check(cudaError_t status, const char* what);

GpuLimits limits_of(int device);

// Why the kernels cannot run on the current device, or "".
const char* obstacle();

void fill_bytes(const Gpu& gpu, void* data, int value, int64_t bytes);

// The only call that makes the host wait.
void copy_to_host(const Gpu& gpu, void* host, const void* device, int64_t bytes);

// A stable sort by the lowest `bits` of the keys.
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

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Copies 16 bytes to shared memory without holding them in registers.
__device__ __forceinline__ void start_copy(void* shared, const void* global) {
  __pipeline_memcpy_async(shared, global, 16);
}

// Waits for this thread's copies.
__device__ __forceinline__ void finish_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

// Ends the kernel and the process's use of the GPU, as an assertion in one of torch's kernels does.
__device__ __forceinline__ void assert_on_device(bool holds, const char* message) {
  if (holds) return;
  __assert_fail(message, "frontgi_torch", 0, "a check of the input");
  __trap();  // tells the compiler to keep no register for a return
}

#ifdef __CUDA_ARCH__
inline constexpr int kArchitecture = __CUDA_ARCH__;
#else
inline constexpr int kArchitecture = 0;
#endif

template <class T>
inline constexpr bool kHasTensorCores =
    std::is_same_v<T, Half> ? kArchitecture >= 750 : kArchitecture >= 800 && sizeof(T) <= 4;

// Rounds to TF32, where a tensor core would truncate.
__device__ __forceinline__ float to_tf32(float value) {
  uint32_t bits = __float_as_uint(value);
  if constexpr (kHasTensorCores<float>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

// A warp reads four matrices of eight 16-byte rows from shared memory. Lane 8 * m + r gives the
// address of row r of matrix m, and lane 4 * r + t gets word t of that row in register m.
__device__ __forceinline__ void load_fragments(uint32_t (&to)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
}

// A warp multiplies 16 rows by 8 columns over 32 bytes of depth. Lane 4 * g + t brings registers t
// and t + 4 of rows g and g + 8, as {g, g + 8, g, g + 8}, and the same two of column g. It holds
// the sums of columns 2 * t and 2 * t + 1, for row g in `upper` and for row g + 8 in `lower`.
template <class T>
__device__ __forceinline__ void multiply_16_by_8(const uint32_t (&left)[4],
                                                 const uint32_t (&right)[2], float* upper,
                                                 float* lower) {
#define FRONTGI_SUMS "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
#define FRONTGI_MMA(shape, type)                                                        \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                  \
               ".f32"                                                                   \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"       \
               : FRONTGI_SUMS                                                           \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), \
                 "r"(right[1]))
  if constexpr (std::is_same_v<T, float>) {
    FRONTGI_MMA("m16n8k8", "tf32");
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    FRONTGI_MMA("m16n8k16", "bf16");
  } else if constexpr (kArchitecture >= 800) {
    FRONTGI_MMA("m16n8k16", "f16");
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
          " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : FRONTGI_SUMS
          : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(right[half]));
    }
  }
#undef FRONTGI_MMA
#undef FRONTGI_SUMS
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
