// The private form of the epilogue. It also adds the bias of the product before it, keeps a batch
// norm's running moments and takes torch's draws, each of which would be further operators.
#pragma once

#include "ops/epilogue.h"

namespace frontgi::ops {

// Only a GPU takes `offset` and `draws`, which TorchDraws lists. Only the CPU takes `kept`.
#define FRONTGI_TRAINING_EPILOGUE_SCHEMA                                                \
  "Tensor? offset, Tensor? weight, Tensor? bias, str norm, float eps, str activation, " \
  "float alpha, float p, int[] draws, Tensor? kept"

struct TrainingEpilogueArguments : EpilogueArguments {
  OptionalTensor offset;
  std::vector<int64_t> draws;

  void check(const Tensor& first, bool is_gpu) {
    require_value(is_gpu ? !kept : !offset && draws.empty(), "an argument is for the other device");
    require_value(
        p == 0 || kept || (draws.size() == 4 && draws[2] > 0 && first.numel() <= UINT32_MAX),
        "p is ", p, ", but the draws do not suit it");
    EpilogueArguments::check(first, false);
    offset = factors("offset", offset, first, first.size(1), first.scalar_type());
  }

  template <class T>
  Epilogue<T> view(const OptionalTensor& x) const {
    Epilogue<T> job = EpilogueArguments::view<T>(x);
    job.offset = pointer<const Real<T>>(offset);
    if (p > 0 && !kept)
      job.torchs = {uint64_t(draws[0]), uint64_t(draws[1]), uint32_t(draws[2]), int(draws[3])};
    return job;
  }
};

// The data of a tensor that the kernel writes to, which therefore cannot be a converted copy.
template <class T>
T* changeable(const char* name, const OptionalTensor& tensor, const Tensor& first, ScalarType type,
              int64_t count) {
  require(!tensor || (tensor->device() == first.device() && tensor->scalar_type() == type &&
                      tensor->is_contiguous() && tensor->numel() == count),
          name, " must be ", count, " adjacent elements of ", type, " on the device of x");
  return pointer<T>(tensor);
}

inline constexpr char kTrainingEpilogueSchema[] =
    "_epilogue(Tensor x, " FRONTGI_TRAINING_EPILOGUE_SCHEMA
    ", Tensor(a!)? mean, Tensor(b!)? variance, Tensor(c!)? batches, float momentum, Tensor? "
    "residual)"
    " -> (Tensor out, Tensor signs, Tensor moments)";

template <class Device>
std::tuple<Tensor, Tensor, Tensor> training_epilogue_op(
    Tensor x, OptionalTensor offset, OptionalTensor weight, OptionalTensor bias, Text norm,
    double eps, Text activation, double alpha, double p, std::vector<int64_t> draws,
    OptionalTensor kept, OptionalTensor mean, OptionalTensor variance, OptionalTensor batches,
    double momentum, OptionalTensor residual) {
  const Device device(x);
  x = features("x", x);
  TrainingEpilogueArguments call{
      {parse_norm(norm), weight, bias, eps, parse_activation(activation), alpha, p, {}, kept},
      offset,
      draws};
  call.check(x, Device::kIsGpu);
  if (residual) residual = features_like("residual", *residual, x, x.size(0), x.size(1));
  const bool keeps = call.norm == Norm::kBatch;
  require_value(mean.has_value() == variance.has_value(), "mean and variance go together");
  require_value(!mean || (mean->dim() == 1 && variance->dim() == 1),
                "mean and variance must be vectors");
  require_value(!keeps || x.size(0) > 1, "a batch norm in training needs more than one row");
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
    results.fill(device, job, residual);
  });
  return {results.out, results.signs, results.moments};
}

// Gives the gradient of x, and then those of whichever of offset, weight and bias are given.
inline constexpr char kTrainingEpilogueBackwardSchema[] =
    "_epilogue_backward(Tensor grad, Tensor? x, Tensor signs, Tensor "
    "moments, " FRONTGI_TRAINING_EPILOGUE_SCHEMA ") -> Tensor[]";

template <class Device>
std::vector<Tensor> training_epilogue_backward_op(Tensor grad, OptionalTensor x, Tensor signs,
                                                  Tensor moments, OptionalTensor offset,
                                                  OptionalTensor weight, OptionalTensor bias,
                                                  Text norm, double eps, Text activation,
                                                  double alpha, double p,
                                                  std::vector<int64_t> draws, OptionalTensor kept) {
  const Device device(grad);
  grad = features("grad", grad);
  TrainingEpilogueArguments call{
      {parse_norm(norm), weight, bias, eps, parse_activation(activation), alpha, p, {}, kept},
      offset,
      draws};
  call.check(grad, Device::kIsGpu);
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

}  // namespace frontgi::ops
