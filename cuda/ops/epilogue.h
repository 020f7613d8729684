// The epilogue of eager calls on a GPU, where each launch that it takes over counts.
#pragma once

#include "cuda/ops/cuda_device.h"
#include "ops/epilogue.h"

namespace frontgi::ops {

// What ops/gpu_schemas.h adds to the epilogue's arguments.
struct GpuEpilogueArguments : EpilogueArguments {
  OptionalTensor offset;
  std::vector<int64_t> draws;

  void check(const Tensor& first) {
    require_value(p == 0 || (draws.size() == 4 && draws[2] > 0 && first.numel() <= UINT32_MAX),
                  "p is ", p, ", but the draws do not suit it");
    EpilogueArguments::check(first, false);
    offset = factors("offset", offset, first, first.size(1), first.scalar_type());
  }

  template <class T>
  Epilogue<T> view(const OptionalTensor& x) const {
    Epilogue<T> job = EpilogueArguments::view<T>(x);
    job.offset = pointer<const Real<T>>(offset);
    if (p > 0)
      job.torchs = {uint64_t(draws[0]), uint64_t(draws[1]), uint32_t(draws[2]), int(draws[3])};
    return job;
  }
};

// Of a tensor that the kernel changes, so that no converted copy will do.
template <class T>
T* changeable(const char* name, const OptionalTensor& tensor, const Tensor& first, ScalarType type,
              int64_t count) {
  require(!tensor || (tensor->device() == first.device() && tensor->scalar_type() == type &&
                      tensor->is_contiguous() && tensor->numel() == count),
          name, " must be ", count, " adjacent elements of ", type, " on the device of x");
  return pointer<T>(tensor);
}

inline std::tuple<Tensor, Tensor, Tensor> gpu_epilogue_op(
    Tensor x, OptionalTensor offset, OptionalTensor weight, OptionalTensor bias, Text norm,
    double eps, Text activation, double alpha, double p, std::vector<int64_t> draws,
    OptionalTensor mean, OptionalTensor variance, OptionalTensor batches, double momentum) {
  const CudaDevice device(x);
  x = features("x", x);
  GpuEpilogueArguments call{
      {parse_norm(norm), weight, bias, eps, parse_activation(activation), alpha, p}, offset, draws};
  call.check(x);
  const bool keeps = call.norm == Norm::kBatch;
  require_value(mean.has_value() == variance.has_value(), "mean and variance go together");
  if (!keeps) call.check_moments(x, mean, variance);
  const EpilogueResults results(call, x);
  dispatch_float(x.scalar_type(), [&]<class T>() {
    using R = Real<T>;
    const ScalarType real = real_type(x.scalar_type());
    Epilogue<T> job = call.view<T>(x);
    if (keeps) {
      job.running = {changeable<R>("mean", mean, x, real, x.size(1)),
                     changeable<R>("variance", variance, x, real, x.size(1)),
                     changeable<int64_t>("batches", batches, x, ScalarType::Long, 1), R(momentum)};
    }
    results.fill(device, job, {});
  });
  return {results.out, results.signs, results.moments};
}

inline std::vector<Tensor> gpu_epilogue_backward_op(Tensor grad, OptionalTensor x, Tensor signs,
                                                    Tensor moments, OptionalTensor offset,
                                                    OptionalTensor weight, OptionalTensor bias,
                                                    Text norm, double eps, Text activation,
                                                    double alpha, double p,
                                                    std::vector<int64_t> draws) {
  const CudaDevice device(grad);
  grad = features("grad", grad);
  GpuEpilogueArguments call{
      {parse_norm(norm), weight, bias, eps, parse_activation(activation), alpha, p}, offset, draws};
  call.check(grad);
  call.check_saved(grad, x, signs, moments);
  const ScalarType type = grad.scalar_type();
  std::vector<Tensor> found{allocate(grad, grad.sizes().vec(), type)};
  dispatch_float(type, [&]<class T>() {
    using R = Real<T>;
    const auto sums_for = [&](const OptionalTensor& term) {
      return term ? pointer<R>(found.emplace_back(allocate(grad, {grad.size(1)}, real_type(type))))
                  : nullptr;
    };
    EpilogueGradients<T> of{matrix<T>(found[0])};
    of.offset = sums_for(offset), of.weight = sums_for(weight), of.bias = sums_for(bias);
    epilogue_backward(device, call.view<T>(x), matrix_if_any<const R>(moments),
                      matrix_if_any<const uint16_t>(signs), matrix<const T>(grad), of);
  });
  return found;
}

// The gradient of an offset that nothing follows.
inline Tensor column_sums_op(Tensor x) {
  const CudaDevice device(x);
  x = features("x", x);
  const Tensor sums = allocate(x, {x.size(1)}, real_type(x.scalar_type()));
  dispatch_float(x.scalar_type(), [&]<class T>() {
    epilogue_backward(device, Epilogue<T>{}, {}, {}, matrix<const T>(x),
                      {.x = {}, .offset = pointer<Real<T>>(sums)});
  });
  return sums;
}

}  // namespace frontgi::ops
