// The CPU as the operators see it.
//
// Where it has AMX, torch multiplies bfloat16 several times faster than any vector kernel can.
// There the overloads here take the place of the kernels' own products, and the aggregate goes
// through memory.
#pragma once

#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>

#include "ops/on_cpu.h"
#include "programs/aggregation_jobs.h"
#include "programs/dense_jobs.h"
#include "runtime/cpu.h"

namespace frontgi::ops {
namespace by_torch {

using T = BFloat16;

inline Tensor view(const void* data, const std::vector<int64_t>& sizes,
                   const std::vector<int64_t>& strides, ScalarType type = ScalarType::BFloat16) {
  return torch::stable::from_blob(const_cast<void*>(data), sizes, strides,
                                  torch::stable::Device(torch::headeronly::DeviceType::CPU), type);
}

template <class Element>
Tensor view(Matrix<Element> matrix) {
  return view(matrix.data, {matrix.rows, matrix.width}, {matrix.stride, 1});
}

inline void add_product(const Tensor& out, const Tensor& start, double share, Matrix<const T> x,
                        const Weight<T>& weight) {
  const Tensor by_input = view(weight.data, {weight.inputs, weight.outputs},
                               {weight.input_stride, weight.output_stride});
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_cpu_addmm_out(out.get(), start.get(), view(x).get(), by_input.get(), share, 1));
}

inline void update(Matrix<const T> x, const Dense<T>& dense, Matrix<T> out) {
  const Tensor result = view(out);
  const Tensor start = dense.bias ? readable(view(dense.bias, {out.width}, {1}, ScalarType::Float),
                                             ScalarType::BFloat16)
                                  : result;
  add_product(result, start, dense.bias ? 1 : 0, x, dense.weight);
  if (dense.root_weight.inputs > 0) add_product(result, result, 1, dense.root, dense.root_weight);
  if (!dense.relu) return;
  StableIValue stack[] = {torch::stable::detail::from(result)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::relu_", "", stack, TORCH_ABI_VERSION));
  Stack(stack).next<Tensor>();  // releases the result
}

}  // namespace by_torch

struct CpuDevice : Cpu {
  static constexpr bool kIsGpu = false;

  explicit CpuDevice(const Tensor&) : Cpu(calling_thread()) {}

  // An empty product has no address to make a tensor of.
  bool leaves_to_torch(int64_t least_extent) const {
    return instruction_set().products == BFloat16Products::kTorch && least_extent > 0;
  }
};

inline void update(const CpuDevice& cpu, Matrix<const BFloat16> x, const Dense<BFloat16>& dense,
                   Matrix<BFloat16> out) {
  if (!cpu.leaves_to_torch(std::min({x.rows, x.width, out.width})))
    return frontgi::update<BFloat16>(cpu, x, dense, out);
  by_torch::update(x, dense, out);
}

inline void aggregate_update(const CpuDevice& cpu, const Aggregation<BFloat16>& job,
                             const Update<BFloat16>& layers, Matrix<BFloat16> out) {
  const int64_t width = job.x.width, hidden_width = layers.second.depth();
  if (!cpu.leaves_to_torch(std::min({out.rows, width, out.width})))
    return frontgi::aggregate_update<BFloat16>(cpu, job, layers, out);
  const Buffer<BFloat16> first(out.rows * width), second(out.rows * hidden_width);
  const Matrix<BFloat16> aggregated{first.data(), out.rows, width, width},
      hidden{second.data(), out.rows, hidden_width, hidden_width};
  aggregate(cpu, job, Sink<BFloat16>{aggregated});
  update(cpu, aggregated.read_only(), layers.first, layers.has_second ? hidden : out);
  if (layers.has_second) update(cpu, hidden.read_only(), layers.second, out);
}

inline void weight_gradient(const CpuDevice& cpu, Matrix<const BFloat16> grad,
                            Matrix<const BFloat16> x, Matrix<BFloat16> out) {
  if (!cpu.leaves_to_torch(std::min({x.rows, out.rows, out.width})))
    return frontgi::weight_gradient<BFloat16>(cpu, grad, x, out);
  const Tensor transposed = by_torch::view(grad.data, {grad.width, grad.rows}, {1, grad.stride});
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_cpu_mm_out(by_torch::view(out).get(), transposed.get(), by_torch::view(x).get()));
}

}  // namespace frontgi::ops
