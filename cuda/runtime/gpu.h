// What one call may use of a GPU.
#pragma once

#include <memory>

#include "programs/views.h"

namespace frontgi::gpu {

struct GpuLimits {
  int multiprocessors, l2_bytes, shared_bytes;
  int architecture;      // that the kernels were compiled for, such as 90. The card may be newer.
  int most_uncut_edges;  // a group walks so many in less time than the host takes for a launch
  int most_block_edges;  // one block of threads converts so many in less than a sort's launches
};

class Gpu {
 public:
  void* stream = nullptr;
  GpuLimits limits = {};
  bool allows_tf32 = false;  // for products of float32

  // From the host framework's stream-ordered allocator, so it may be released while kernels run.
  virtual std::shared_ptr<void> allocate(int64_t bytes) const = 0;

 protected:
  ~Gpu() = default;
};

template <class T>
class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  DeviceBuffer(const Gpu& gpu, int64_t count)
      : memory_(count > 0 ? gpu.allocate(count * sizeof(T)) : nullptr) {}

  T* data() const { return static_cast<T*>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
};

struct Grid {
  int64_t blocks;
  int threads = 256;
  int64_t shared_bytes = 0;

  static Grid of_threads(int64_t threads) { return {ceil_div(threads, 256)}; }
};

}  // namespace frontgi::gpu
