// What the epilogue's SIMD kernels are given.
#pragma once

#include "programs/epilogue_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// Every array with an entry per column has room for a whole last vector.
inline constexpr int kColumnPadding = 16;

// norm(x) = (x - centre) * inverse. A layer norm has its own of those two for each row.
template <class R>
struct ColumnTerms {
  const R *centre, *inverse, *weight, *bias;
};

template <class T>
struct ForwardTask {
  Epilogue<T> job;
  ColumnTerms<Real<T>> terms;
  Matrix<const T> residual;
  Matrix<T> out;
  Matrix<uint16_t> signs;
};

// Here a gradient is "inner" once it has passed dropout and the activation.
template <class T>
struct BackwardTask {
  Epilogue<T> job;
  ColumnTerms<Real<T>> terms;
  Matrix<const uint16_t> signs;
  Matrix<const T> grad;
  Matrix<T> of_x = {};               // absent in a pass that only sums
  Matrix<const Real<T>> means = {};  // for kBatch: the two sums over all rows, over their count
};

template <class T>
struct EpilogueKernels {
  using R = Real<T>;

  // The columns' rough means, then the sums of the deviations from those, and of their squares.
  void (*block_moments)(Matrix<const T> x, Matrix<R> sums);
  void (*forward)(const ForwardTask<T>&, Range rows);
  // `sums`, if present, gets the column sums of inner * norm(x), and of inner.
  void (*backward)(const BackwardTask<T>&, Range rows, Matrix<R> sums);
};

}  // namespace frontgi
