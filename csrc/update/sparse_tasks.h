// What the SIMD kernels of the sparse products are given.
#pragma once

#include "runtime/cpu.h"

namespace frontgi {

// A list of places, and a row that is read by whole vectors, need this much room past their end.
inline constexpr int kSparsePadding = 16;

// out = relu([x, root] * weights + bias)
template <class R>
struct SparseUpdate {
  Matrix<const R> x, root;
  Matrix<const R> weights;  // the bias, then a row for each column of x and of root
  bool relu;
  Matrix<R> out;
};

template <class R>
struct SparseKernels {
  // Lists a row's nonzero elements, NaN included, and returns their count.
  int64_t (*list_nonzeros)(const R* row, int64_t width, int32_t* places);
  // As LiveRows describes.
  int64_t (*list_live_rows)(Matrix<const R> first, Matrix<const R> second, Matrix<const R> partner,
                            int32_t* places);
  void (*update_rows)(const SparseUpdate<R>&, Range rows, int32_t* places);
  // total += sparse^T * dense. The rows of `total` are padded.
  void (*add_outer_products)(Matrix<const R> sparse, Matrix<const R> dense, Matrix<R> total,
                             int32_t* places);
};

}  // namespace frontgi
