#pragma once

#include <tuple>

#include "dropout/mask.h"
#include "ops/arguments.h"
#include "programs/epilogue_jobs.h"

namespace frontgi::ops {

inline Norm parse_norm(const std::string& name) {
  static constexpr const char* kNames[] = {"none", "fixed", "batch", "layer"};
  return parse_choice<Norm>("norm", name, kNames);
}

inline Tensor checked_mask(const char* name, const Tensor& mask, int64_t bits) {
  require(mask.is_cpu() && mask.scalar_type() == ScalarType::Byte && mask.dim() == 1 &&
              mask.size(0) == mask_bytes(bits),
          name, " must be ", mask_bytes(bits), " bytes on the CPU, but it is ", mask.scalar_type(),
          " of shape ", Shape{mask});
  return readable(mask, ScalarType::Byte);
}

#define FRONTGI_EPILOGUE_SCHEMA                                                               \
  "str norm, Tensor? weight, Tensor? bias, float eps, str activation, float alpha, float p, " \
  "Tensor? seed"

// Epilogue<T> as tensors, for rows like those of `first`.
struct EpilogueArguments {
  Norm norm;
  OptionalTensor weight, bias;
  double eps;
  Activation activation;
  double alpha, p;
  OptionalTensor seed = {}, kept = {}, mean = {}, variance = {};

  void check(const Tensor& first, bool draws_from_seed = true) {
    require_value(p >= 0 && p <= 1, "p must be between 0 and 1, but it is ", p);
    require_value(p == 0 || seed || kept || !draws_from_seed, "p is ", p,
                  ", but neither seed nor kept is given");
    if (kept) {
      require_value(!seed && first.is_cpu(), "kept takes the place of seed, and only on the CPU");
      kept = checked_mask("kept", *kept, first.numel());
    }
    require_value(norm != Norm::kNone || !(weight || bias), "weight and bias need a norm");
    if (seed) {
      require_same_device("seed", *seed, first);
      require(seed->scalar_type() == ScalarType::Long && seed->dim() == 0,
              "seed must be one int64, but it is ", seed->scalar_type(), " of shape ",
              Shape{*seed});
      seed = readable(*seed, ScalarType::Long);
    }
    weight = factors("weight", weight, first, first.size(1), first.scalar_type());
    bias = factors("bias", bias, first, first.size(1), first.scalar_type());
  }

  void check_moments(const Tensor& x, const OptionalTensor& means,
                     const OptionalTensor& variances) {
    const bool fixed = norm == Norm::kFixed;
    require_value(means.has_value() == fixed && variances.has_value() == fixed,
                  "mean and variance must be given for a fixed norm, and for no other");
    mean = factors("mean", means, x, x.size(1), x.scalar_type());
    variance = factors("variance", variances, x, x.size(1), x.scalar_type());
  }

  // Checks the tensors that forward has saved for backward.
  void check_saved(const Tensor& grad, OptionalTensor& x, Tensor& signs, Tensor& moments) const {
    const int64_t rows = grad.size(0), width = grad.size(1);
    require_value(x || (norm == Norm::kNone && activation < Activation::kElu),
                  "x must be given for a norm or a smooth activation");
    if (x) x = features_like("x", *x, grad, rows, width);
    signs = typed_matrix("signs", signs, grad, ScalarType::Short, rows, sign_words(width));
    moments =
        typed_matrix("moments", moments, grad, real_type(grad.scalar_type()), moment_rows(), width);
  }

  int64_t moment_rows() const { return norm == Norm::kFixed || norm == Norm::kBatch ? 2 : 0; }
  int64_t sign_words(int64_t width) const {
    return keeps_signs(norm, activation) ? ceil_div(width, kSignsPerWord) : 0;
  }

  template <class T>
  Epilogue<T> view(const OptionalTensor& x) const {
    using R = Real<T>;
    return {matrix<const T>(x),
            norm,
            pointer<const R>(weight),
            pointer<const R>(bias),
            R(eps),
            activation,
            R(alpha),
            p,
            pointer<const uint64_t>(seed),
            pointer<const R>(mean),
            pointer<const R>(variance),
            pointer<const uint8_t>(kept)};
  }
};

// An absent matrix for an empty tensor, whose address may not be null.
template <class T>
Matrix<T> matrix_if_any(const Tensor& tensor) {
  return tensor.numel() > 0 ? matrix<T>(tensor) : Matrix<T>{};
}

struct EpilogueResults {
  Tensor out, signs, moments;

  EpilogueResults(const EpilogueArguments& call, const Tensor& x)
      : out(allocate(x, x.sizes().vec(), x.scalar_type())),
        signs(allocate(x, {x.size(0), call.sign_words(x.size(1))}, ScalarType::Short)),
        moments(allocate(x, {call.moment_rows(), x.size(1)}, real_type(x.scalar_type()))) {
    require_value(x.size(0) > 0 || call.norm != Norm::kBatch,
                  "x has no rows to take a batch norm over");
  }

  template <class Device, class T>
  void fill(const Device& device, const Epilogue<T>& job, const OptionalTensor& residual) const {
    epilogue(device, job, matrix_if_any<Real<T>>(moments), matrix<const T>(residual),
             matrix<T>(out), matrix_if_any<uint16_t>(signs));
  }
};

inline constexpr char kEpilogueSchema[] =
    "epilogue(Tensor x, Tensor? mean, Tensor? variance, " FRONTGI_EPILOGUE_SCHEMA
    ", Tensor? residual, Tensor? kept=None) -> (Tensor out, Tensor signs, Tensor moments)";

template <class Device>
std::tuple<Tensor, Tensor, Tensor> epilogue_op(Tensor x, OptionalTensor mean,
                                               OptionalTensor variance, Text norm,
                                               OptionalTensor weight, OptionalTensor bias,
                                               double eps, Text activation, double alpha, double p,
                                               OptionalTensor seed, OptionalTensor residual,
                                               OptionalTensor kept) {
  const Device device(x);
  x = features("x", x);
  EpilogueArguments call{
      parse_norm(norm), weight, bias, eps, parse_activation(activation), alpha, p, seed, kept};
  call.check(x);
  call.check_moments(x, mean, variance);
  if (residual) residual = features_like("residual", *residual, x, x.size(0), x.size(1));

  const EpilogueResults results(call, x);
  dispatch_float(x.scalar_type(),
                 [&]<class T>() { results.fill(device, call.view<T>(x), residual); });
  return {results.out, results.signs, results.moments};
}

inline constexpr char kEpilogueBackwardSchema[] =
    "epilogue_backward(Tensor grad, Tensor? x, Tensor signs, Tensor "
    "moments, " FRONTGI_EPILOGUE_SCHEMA ", Tensor? kept=None) -> (Tensor of_x, Tensor of_affine)";

template <class Device>
std::tuple<Tensor, Tensor> epilogue_backward_op(Tensor grad, OptionalTensor x, Tensor signs,
                                                Tensor moments, Text norm, OptionalTensor weight,
                                                OptionalTensor bias, double eps, Text activation,
                                                double alpha, double p, OptionalTensor seed,
                                                OptionalTensor kept) {
  const Device device(grad);
  grad = features("grad", grad);
  EpilogueArguments call{
      parse_norm(norm), weight, bias, eps, parse_activation(activation), alpha, p, seed, kept};
  call.check(grad);
  call.check_saved(grad, x, signs, moments);

  const ScalarType type = grad.scalar_type();
  const bool normed = call.norm != Norm::kNone;
  const Tensor of_x = allocate(grad, grad.sizes().vec(), type),
               of_affine = allocate(grad, {normed ? 2 : 0, grad.size(1)}, real_type(type));
  dispatch_float(type, [&]<class T>() {
    using R = Real<T>;
    const Matrix<R> affine = matrix_if_any<R>(of_affine);
    epilogue_backward(device, call.view<T>(x), matrix_if_any<const R>(moments),
                      matrix_if_any<const uint16_t>(signs), matrix<const T>(grad),
                      {matrix<T>(of_x), affine.data, affine.row_range({1, 2}).data});
  });
  return {of_x, of_affine};
}

}  // namespace frontgi::ops
