#include "cuda/runtime/platform.h"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <stdexcept>
#include <vector>

#include "programs/error_text.h"

namespace frontgi::gpu {
namespace {

// An empty kernel for testing a card. It is built for the same cards as every other kernel.
__global__ void probe() {}

cudaStream_t stream_of(const Gpu& gpu) {
  return static_cast<cudaStream_t>(gpu.stream);
}

// CUB is called once to size its scratch space, and once to work.
template <class Algorithm>
void run_cub(const Gpu& gpu, const char* name, const Algorithm& algorithm) {
  size_t bytes = 0;
  check(algorithm(nullptr, bytes), name);
  const DeviceBuffer<char> scratch(gpu, bytes + 1);
  check(algorithm(scratch.data(), bytes), name);
}

}  // namespace

void check(cudaError_t status, const char* what) {
  if (status != cudaSuccess)
    throw std::runtime_error(message("CUDA error in ", what, ": ", cudaGetErrorString(status)));
}

GpuLimits limits_of(int device) {
  thread_local std::vector<GpuLimits> known;
  if (device >= std::ssize(known)) known.resize(device + 1);
  if (known[device].multiprocessors > 0) return known[device];
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, device), "cudaDeviceGetAttribute");
    return value;
  };
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, probe), "cudaFuncGetAttributes");
  return known[device] = {attribute(cudaDevAttrMultiProcessorCount),
                          attribute(cudaDevAttrL2CacheSize),
                          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
                          compiled.ptxVersion,
                          4096,
                          1 << 15};
}

const char* obstacle() {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  cudaGetLastError();  // so that no later launch is blamed for it
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

void fill_bytes(const Gpu& gpu, void* data, int value, int64_t bytes) {
  if (bytes > 0) check(cudaMemsetAsync(data, value, bytes, stream_of(gpu)), "fill_bytes");
}

void copy_to_host(const Gpu& gpu, void* host, const void* device, int64_t bytes) {
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream_of(gpu)),
        "copy_to_host");
  check(cudaStreamSynchronize(stream_of(gpu)), "copy_to_host");
}

template <class Key>
void sort_pairs(const Gpu& gpu, const Key* keys, Key* sorted_keys, const int32_t* values,
                int32_t* sorted_values, int64_t count, int bits) {
  run_cub(gpu, "sort_pairs", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted_keys, values, sorted_values,
                                           static_cast<int>(count), 0, bits, stream_of(gpu));
  });
}

template void sort_pairs(const Gpu&, const uint32_t*, uint32_t*, const int32_t*, int32_t*, int64_t,
                         int);
template void sort_pairs(const Gpu&, const uint64_t*, uint64_t*, const int32_t*, int32_t*, int64_t,
                         int);

void exclusive_sum(const Gpu& gpu, int64_t* values, int64_t count) {
  run_cub(gpu, "exclusive_sum", [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, values, values, static_cast<int>(count),
                                         stream_of(gpu));
  });
}

}  // namespace frontgi::gpu
