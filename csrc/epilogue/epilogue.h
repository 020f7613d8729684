// What follows a layer's product: a norm, an activation, dropout and a residual, all in one pass.
#pragma once

#include "runtime/views.h"

namespace frontgi {

struct Cpu;

enum class Norm {
  kNone,
  kFixed,  // by a given mean and variance for each column
  kBatch,  // by each column's own
  kLayer,  // by each row's own
};

enum class Activation { kNone, kRelu, kLeakyRelu, kElu, kGelu, kGeluTanh, kSilu };

//   out = dropout(activation(norm(x) * weight + bias)) + residual
template <class T>
struct Epilogue {
  using R = Real<T>;

  Matrix<const T> x;  // absent in a backward that has the signs
  Norm norm;
  const R *weight, *bias;  // either may be null
  R eps;
  Activation activation;
  R alpha;  // leaky ReLU's slope, or ELU's depth
  double p;
  uint64_t seed;
};

// Without a norm, all that a ReLU's backward needs of x is a bit per element.
inline bool keeps_signs(Norm norm, Activation activation) {
  return norm == Norm::kNone &&
         (activation == Activation::kRelu || activation == Activation::kLeakyRelu);
}
inline constexpr int kSignsPerWord = 16;

// `moments` is the columns' mean above their variance: read for kFixed, and written for kBatch.
template <class T>
void epilogue(const Cpu& cpu, const Epilogue<T>& job, Matrix<Real<T>> moments,
              Matrix<const T> residual, Matrix<T> out, Matrix<uint16_t> signs);

// `of_affine` is the weight's gradient above the bias's, and is absent without a norm.
template <class T>
void epilogue_backward(const Cpu& cpu, const Epilogue<T>& job, Matrix<const Real<T>> moments,
                       Matrix<const uint16_t> signs, Matrix<const T> grad, Matrix<T> of_x,
                       Matrix<Real<T>> of_affine);

}  // namespace frontgi
