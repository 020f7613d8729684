// The GPU's overloads of ops/products.h. They go to cuBLAS through torch, and so follow its
// settings.
#pragma once

#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cuda.h>

#include "cuda/ops/cuda_device.h"
#include "ops/products.h"

namespace frontgi::ops {

// out = start + left * right
inline void multiply(const Tensor& out, const OptionalTensor& start, const Tensor& left,
                     const Tensor& right) {
  TORCH_ERROR_CODE_CHECK(start ? FRONTGI_TORCH_BACKEND(addmm_out)(out.get(), start->get(),
                                                                  left.get(), right.get(), 1, 1)
                               : FRONTGI_TORCH_BACKEND(mm_out)(out.get(), left.get(), right.get()));
}

inline Tensor transposed(const Tensor& matrix) {
  return torch::stable::transpose(matrix, 0, 1);
}

// The ReLU is the epilogue's, because that of cuBLASLt can lose a NaN. It then adds the bias too.
inline void apply_dense(const CudaDevice& device, const Tensor& x, DenseArguments dense,
                        const OptionalTensor& root, const Tensor& out) {
  const bool rectifies = is_relu(dense.activation);
  if (out.numel() == 0) return;
  const ScalarType type = x.scalar_type();
  if (dense.bias) dense.bias = readable(*dense.bias, rectifies ? real_type(type) : type);
  multiply(out, rectifies ? std::nullopt : dense.bias, x, transposed(dense.weight));
  if (dense.root_weight) multiply(out, out, *root, transposed(*dense.root_weight));
  if (!rectifies) return;
  dispatch_float(type, [&]<class T>() {
    const Epilogue<T> job{.x = matrix<const T>(out),
                          .activation = Activation::kRelu,
                          .offset = pointer<const Real<T>>(dense.bias)};
    epilogue(device, job, {}, {}, matrix<T>(out), {});
  });
}

// cuBLAS splits a sum over all the nodes, and adds 16-bit parts in float32 only for a result of
// that type. Torch refuses such a result if the user has asked for sums in float16.
inline void sum_outer_products(const CudaDevice& device, const Tensor& grad, const Tensor& x,
                               Tensor out) {
  using torch::stable::detail::from;
  const ScalarType type = x.scalar_type();
  if (out.numel() == 0) return;
  if (type == real_type(type) || (type == ScalarType::Half && torch_sums_in_float16))
    return multiply(out, std::nullopt, transposed(grad), x);
  const Tensor sums = allocate(out, out.sizes().vec(), ScalarType::Float);
  if (type == ScalarType::BFloat16 && device.limits.architecture < 80) {  // and on these cards
    multiply(sums, std::nullopt, transposed(readable(grad, ScalarType::Float)),
             readable(x, ScalarType::Float));
  } else {
    StableIValue stack[] = {from(transposed(grad)), from(x), from(ScalarType::Float), from(sums)};
    TORCH_ERROR_CODE_CHECK(
        torch_call_dispatcher("aten::mm", "dtype_out", stack, TORCH_ABI_VERSION));
    Stack(stack).next<Tensor>();  // releases the result
  }
  torch::stable::copy_(out, sums);
}

inline void apply_layers(const CudaDevice& device, const Neighbourhood& call,
                         const LayerArguments& layers, const Tensor& out) {
  if (out.numel() == 0) return;
  const ScalarType type = out.scalar_type();
  dispatch_float(type, [&]<class T>() {
    const Aggregation<T> job = call.view<T>();
    if (LayerArguments fused = layers;
        try_fused_tiles(device, job, fused.view<T>(call.root), matrix<T>(out)))
      return;
    Tensor input = allocate(out, {out.size(0), job.width()}, type);
    aggregate(device, job, Sink<T>{matrix<T>(input)});
    if (!layers.second) return apply_dense(device, input, layers.first, call.root, out);
    const Tensor hidden = allocate(out, {out.size(0), layers.first.outputs()}, type);
    apply_dense(device, std::exchange(input, hidden), layers.first, call.root, hidden);
    apply_dense(device, hidden, *layers.second, std::nullopt, out);
  });
}

}  // namespace frontgi::ops
