// On CUDA, torch's own operators do this work, so these two have CPU kernels only.
#pragma once

#include <algorithm>
#include <tuple>

#include "epilogue/epilogue.h"
#include "ops/on_cpu.h"

namespace frontgi::ops {

inline constexpr const char* kNormNames[] = {"none", "fixed", "batch", "layer"};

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
  OptionalTensor seed;

  static EpilogueArguments checked(const Tensor& first, const std::string& norm,
                                   const OptionalTensor& weight, const OptionalTensor& bias,
                                   double eps, const std::string& activation, double alpha,
                                   double p, OptionalTensor seed) {
    require_value(p >= 0 && p <= 1, "p must be between 0 and 1, but it is ", p);
    require_value(p == 0 || seed, "p is ", p, ", but no seed is given");
    require_value(norm != "none" || !(weight || bias), "weight and bias need a norm");
    if (seed) {
      require_same_device("seed", *seed, first);
      require(seed->scalar_type() == ScalarType::Long && seed->dim() == 0,
              "seed must be one int64, but it is ", seed->scalar_type(), " of shape ",
              Shape{*seed});
      seed = readable(*seed, ScalarType::Long);
    }
    return {parse_choice<Norm>("norm", norm, kNormNames),
            factors("weight", weight, first, first.size(1), first.scalar_type()),
            factors("bias", bias, first, first.size(1), first.scalar_type()),
            eps,
            parse_activation(activation),
            alpha,
            p,
            seed};
  }

  bool has_moments() const { return norm == Norm::kFixed || norm == Norm::kBatch; }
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
            seed ? *pointer<const uint64_t>(seed) : 0};
  }
};

// An empty tensor may yet have an address, and a kernel goes by that.
template <class T>
Matrix<T> matrix_if_any(const Tensor& tensor) {
  return tensor.numel() > 0 ? matrix<T>(tensor) : Matrix<T>{};
}

inline constexpr char kEpilogueSchema[] =
    "epilogue(Tensor x, Tensor? mean, Tensor? variance, " FRONTGI_EPILOGUE_SCHEMA
    ", Tensor? residual) -> (Tensor out, Tensor signs, Tensor moments)";

inline std::tuple<Tensor, Tensor, Tensor> epilogue_op(Tensor x, OptionalTensor mean,
                                                      OptionalTensor variance, Text norm,
                                                      OptionalTensor weight, OptionalTensor bias,
                                                      double eps, Text activation, double alpha,
                                                      double p, OptionalTensor seed,
                                                      OptionalTensor residual) {
  x = features("x", x);
  const auto call =
      EpilogueArguments::checked(x, norm, weight, bias, eps, activation, alpha, p, seed);
  const int64_t rows = x.size(0), width = x.size(1);
  const ScalarType type = x.scalar_type();
  const bool fixed = call.norm == Norm::kFixed;
  require_value(mean.has_value() == fixed && variance.has_value() == fixed,
                "mean and variance must be given for a fixed norm, and for no other");
  require_value(rows > 0 || call.norm != Norm::kBatch, "x has no rows to take a batch norm over");
  mean = factors("mean", mean, x, width, type);
  variance = factors("variance", variance, x, width, type);
  if (residual) residual = features_like("residual", *residual, x, rows, width);

  const Tensor out = allocate(x, {rows, width}, type),
               signs = allocate(x, {rows, call.sign_words(width)}, ScalarType::Short),
               moments = allocate(x, {call.has_moments() ? 2 : 0, width}, real_type(type));
  dispatch_float(type, [&]<class T>() {
    using R = Real<T>;
    if (fixed) {
      std::copy_n(pointer<const R>(mean), width, matrix<R>(moments)[0]);
      std::copy_n(pointer<const R>(variance), width, matrix<R>(moments)[1]);
    }
    epilogue(calling_thread(), call.view<T>(x), matrix<R>(moments), matrix<const T>(residual),
             matrix<T>(out), matrix_if_any<uint16_t>(signs));
  });
  return {out, signs, moments};
}

inline constexpr char kEpilogueBackwardSchema[] =
    "epilogue_backward(Tensor grad, Tensor? x, Tensor signs, Tensor "
    "moments, " FRONTGI_EPILOGUE_SCHEMA ") -> (Tensor of_x, Tensor of_affine)";

inline std::tuple<Tensor, Tensor> epilogue_backward_op(Tensor grad, OptionalTensor x, Tensor signs,
                                                       Tensor moments, Text norm,
                                                       OptionalTensor weight, OptionalTensor bias,
                                                       double eps, Text activation, double alpha,
                                                       double p, OptionalTensor seed) {
  grad = features("grad", grad);
  const auto call =
      EpilogueArguments::checked(grad, norm, weight, bias, eps, activation, alpha, p, seed);
  const int64_t rows = grad.size(0), width = grad.size(1);
  const ScalarType type = grad.scalar_type();
  const bool normed = call.norm != Norm::kNone;
  const bool reads_x = normed || call.activation >= Activation::kElu;
  require_value(x || !reads_x, "x must be given for a norm or a smooth activation");
  if (x) x = features_like("x", *x, grad, rows, width);
  signs = typed_matrix("signs", signs, grad, ScalarType::Short, rows, call.sign_words(width));
  moments =
      typed_matrix("moments", moments, grad, real_type(type), call.has_moments() ? 2 : 0, width);

  const Tensor of_x = allocate(grad, {rows, width}, type),
               of_affine = allocate(grad, {normed ? 2 : 0, width}, real_type(type));
  dispatch_float(type, [&]<class T>() {
    using R = Real<T>;
    epilogue_backward(calling_thread(), call.view<T>(x), matrix<const R>(moments),
                      matrix_if_any<const uint16_t>(signs), matrix<const T>(grad), matrix<T>(of_x),
                      matrix<R>(of_affine));
  });
  return {of_x, of_affine};
}

}  // namespace frontgi::ops
