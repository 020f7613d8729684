// What follows a layer's product: a norm, an activation, dropout and a residual, all in one pass.
#pragma once

#include "programs/views.h"

namespace frontgi {

enum class Norm {
  kNone,
  kFixed,  // by a given mean and variance for each column
  kBatch,  // by each column's own
  kLayer,  // by each row's own
};

enum class Activation { kNone, kRelu, kLeakyRelu, kElu, kGelu, kGeluTanh, kSilu };

// Where torch's CUDA dropout would take its draws from. Its threads take runs of elements in turn,
// and each thread has a Philox stream of its own, which gives four draws at a time.
struct TorchDraws {
  uint64_t seed = 0, offset = 0;
  uint32_t threads = 0;  // 0 if these are not the draws
  int quad_bits = 0;     // a run has 4 << quad_bits elements
};

// What a batch norm in training keeps up to date. The moments, or the count, may be null.
template <class R>
struct RunningMoments {
  R *mean = nullptr, *variance = nullptr;
  int64_t* batches = nullptr;
  R momentum = 0;

  // Each column is reported once.
  FRONTGI_HOST_DEVICE void keep(int64_t column, R found_mean, double found_variance,
                                double rows) const {
    if (batches && column == 0) ++*batches;
    if (!mean) return;
    mean[column] = (1 - momentum) * mean[column] + momentum * found_mean;
    variance[column] =
        (1 - momentum) * variance[column] + momentum * R(found_variance * rows / (rows - 1));
  }
};

//   out = dropout(activation(norm(x + offset) * weight + bias)) + residual
template <class T>
struct Epilogue {
  using R = Real<T>;

  Matrix<const T> x = {};  // absent in a backward that has the signs
  Norm norm = Norm::kNone;
  const R *weight = nullptr, *bias = nullptr;
  R eps = 0;
  Activation activation = Activation::kNone;
  R alpha = 0;  // leaky ReLU's slope, or ELU's depth
  double p = 0;
  const uint64_t* seed = nullptr;                // of dropout's hash
  const R *mean = nullptr, *variance = nullptr;  // of a fixed norm

  // Only the CPU takes this, in place of the seed. dropout/mask.h has its layout.
  const uint8_t* kept = nullptr;

  RunningMoments<R> running = {};

  // Only a GPU takes these.
  const R* offset = nullptr;
  TorchDraws torchs = {};
};

// Those that are not wanted are absent, but the CPU always gives that of x.
template <class T>
struct EpilogueGradients {
  Matrix<T> x;
  Real<T>*weight = nullptr, *bias = nullptr, *offset = nullptr;

  FRONTGI_HOST_DEVICE bool has_sums() const { return weight || bias || offset; }
};

// An element is dropped if its draw is below this.
inline uint32_t drop_threshold(double p) {
  return p * 0x1p32 < 0x1p32 - 1 ? p * 0x1p32 : 0x1p32 - 1;
}

inline double kept_scale(double p) {
  return p < 1 ? 1 / (1 - p) : 0;
}

// Without a norm, all that a ReLU's backward needs of x is a bit per element.
inline bool keeps_signs(Norm norm, Activation activation) {
  return norm == Norm::kNone &&
         (activation == Activation::kRelu || activation == Activation::kLeakyRelu);
}
inline constexpr int kSignsPerWord = 16;

// `moments` gets the columns' mean above their variance, for kFixed and kBatch.
FRONTGI_ENTRY(template <class T> void, epilogue, const Epilogue<T>& job, Matrix<Real<T>> moments,
              Matrix<const T> residual, Matrix<T> out, Matrix<uint16_t> signs)
FRONTGI_ENTRY(template <class T> void, epilogue_backward, const Epilogue<T>& job,
              Matrix<const Real<T>> moments, Matrix<const uint16_t> signs, Matrix<const T> grad,
              const EpilogueGradients<T>& of)

}  // namespace frontgi
