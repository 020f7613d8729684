// Takes a tile of rows through the update's dense layers on one core.
#pragma once

#include "runtime/planner.h"
#include "update/packed_dense.h"

namespace frontgi {

template <class T>
int64_t multiply_adds_per_row(const Update<T>& update) {
  return update.first.depth() * update.first.weight.outputs +
         update.second.depth() * update.second.weight.outputs;
}

// Two 256-bit FMA pipes.
inline constexpr double kMultiplyAddsPerCycle = 16;

template <class T>
class TileUpdater {
 public:
  using R = Real<T>;

  TileUpdater(const Cpu& cpu, const Team& team, const Update<T>& update, Matrix<T> out)
      : kernels_(kernels_for<T>(cpu)),
        update_(update),
        out_(out),
        tile_rows_(frontgi::tile_rows(
            std::max(update.first.depth(), update.second.depth()) * sizeof(R), kStripRows)),
        first_(kernels_, team, update.first),
        second_(kernels_, team, update.second),
        root_tiles_(team, kWidens ? tile_rows_ * update.first.root.width : 0),
        hidden_tiles_(team, tile_rows_ * update.second.depth()),
        out_tiles_(team, kWidens ? tile_rows_ * out.width : 0) {}

  int64_t tile_rows() const { return tile_rows_; }

  void pack(Worker& worker) const {
    first_.pack(worker);
    if (update_.has_second) second_.pack(worker);
  }

  // Rows of T as rows of R: themselves, or a copy in `scratch`.
  Matrix<const R> widened(Matrix<const T> rows, R* scratch) const {
    if constexpr (kWidens) {
      const Matrix<R> copy{scratch, rows.rows, rows.width, rows.width};
      if (rows) kernels_.widen(rows, copy);
      return copy.read_only();
    } else {
      return rows;
    }
  }

  void apply(const Worker& worker, Range rows, Matrix<const R> input) const {
    const auto root = widened(update_.first.root.row_range(rows), root_tiles_.of(worker));
    Matrix<R> result{out_tiles_.of(worker), rows.size(), out_.width, out_.width};
    if constexpr (!kWidens) result = out_.row_range(rows);

    if (update_.has_second) {
      const int64_t width = update_.second.depth();
      const Matrix<R> hidden{hidden_tiles_.of(worker), rows.size(), width, width};
      first_.multiply(worker, input, root, hidden);
      second_.multiply(worker, hidden.read_only(), {}, result);
    } else {
      first_.multiply(worker, input, root, result);
    }
    if constexpr (kWidens) kernels_.narrow(result.read_only(), out_.row_range(rows));
  }

  static constexpr bool kWidens = !std::is_same_v<T, R>;

 private:
  const Kernels<T>& kernels_;
  const Update<T> update_;
  const Matrix<T> out_;
  const int64_t tile_rows_;
  const PackedDense<T> first_, second_;
  const PerWorker<R> root_tiles_, hidden_tiles_, out_tiles_;
};

}  // namespace frontgi
