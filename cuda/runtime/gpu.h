// What one call may use of a GPU.
#pragma once

#include <memory>

#include "runtime/views.h"
#include "update/dense.h"

namespace frontgi::gpu {

enum class Element { kFloat, kDouble, kBFloat16, kHalf };

template <class T>
inline constexpr Element kElementOf = std::is_same_v<T, float>      ? Element::kFloat
                                      : std::is_same_v<T, double>   ? Element::kDouble
                                      : std::is_same_v<T, BFloat16> ? Element::kBFloat16
                                                                    : Element::kHalf;

// A matrix as the library GEMM takes it.
struct Strided {
  const void* data;
  Element element;
  int64_t rows, columns, row_stride, column_stride;

  Strided transposed() const { return {data, element, columns, rows, column_stride, row_stride}; }
};

struct GpuLimits {
  int multiprocessors, l2_bytes, shared_bytes;
  bool from_ampere;     // which brought TF32 and bfloat16
  int least_hub_edges;  // a block walks fewer sooner than another kernel would
};

class Gpu {
 public:
  void* stream = nullptr;
  GpuLimits limits = {};
  bool allows_tf32 = false;  // for products of float32

  // From the host framework's stream-ordered allocator, so it may be released while kernels run.
  virtual std::shared_ptr<void> allocate(int64_t bytes) const = 0;

  // out = left * right, plus the row `bias` if there is one, or plus `out` if `accumulate`.
  // Operands of 16 bits have a float32 result, and neither.
  virtual void matmul(Strided left, Strided right, const void* bias, bool accumulate,
                      Strided out) const = 0;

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
