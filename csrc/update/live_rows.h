// The rows of a tile that a product cannot skip. In a sampled batch most nodes have no incoming
// edge, and only a few have a gradient. Leaving out a row of zeros changes no sum.
#pragma once

#include <algorithm>

#include "update/sparse_tasks.h"

namespace frontgi {

template <class R>
class LiveRows {
 public:
  // A row is dead if it is zero in `first` and `second`, and finite in `partner`, since zero times
  // infinity is NaN. The last two may be absent. `places` has room for each row.
  LiveRows(const SparseKernels<R>& kernels, Matrix<const R> first, Matrix<const R> second,
           Matrix<const R> partner, int32_t* places)
      : places_(places),
        rows_(first.rows),
        count_(kernels.list_live_rows(first, second, partner, places)) {}

  int64_t count() const { return count_; }

  // Whether the live rows are so few that the products saved outweigh copying them.
  bool are_few() const { return 4 * (count_ + 1) <= 3 * rows_; }

  // Copies the live rows to the first rows of `to`, which may be `from` itself.
  Matrix<R> gathered(Matrix<const R> from, Matrix<R> to) const {
    for (int64_t at = 0; at < count_; ++at)
      if (from[places_[at]] != to[at]) std::copy_n(from[places_[at]], from.width, to[at]);
    return to.row_range({0, count_});
  }

  // The same with a row of zeros after them, whose product is that of each dead row.
  Matrix<R> gathered_with_zeros(Matrix<const R> from, Matrix<R> to) const {
    std::fill_n(gathered(from, to)[count_], from.width, 0);
    return to.row_range({0, count_ + 1});
  }

  // The reverse of gathered(), for the products of the live rows.
  void spread(Matrix<const R> products, Matrix<R> to) const {
    for (int64_t row = 0, next = 0; row < rows_; ++row) {
      const bool is_live = next < count_ && places_[next] == row;
      std::copy_n(products[is_live ? next++ : count_], to.width, to[row]);
    }
  }

 private:
  const int32_t* places_;
  int64_t rows_, count_;
};

}  // namespace frontgi
