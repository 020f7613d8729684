// Takes a tile of rows through the update's dense layers on one core.
#pragma once

#include "runtime/planner.h"
#include "update/live_rows.h"
#include "update/packed_dense.h"

namespace frontgi {

template <class T>
int64_t multiply_adds_per_row(const Update<T>& update) {
  return update.first.depth() * update.first.weight.outputs +
         update.second.depth() * update.second.weight.outputs;
}

// Two 256-bit FMA pipes: near enough on any CPU for sizing tasks and teams.
inline constexpr double kMultiplyAddsPerCycle = 16;

template <class T>
class TileUpdater {
 public:
  using R = Real<T>;

  TileUpdater(const Cpu& cpu, const Team& team, const Update<T>& update, Matrix<T> out)
      : kernels_(GemmKernels<T>::of(cpu)),
        conversions_(cpu.kernels<Conversions<T>>()),
        sparse_(cpu.kernels<SparseKernels<R>>()),
        prefetches_(cpu.switches.prefetch),
        update_(update),
        out_(out),
        tile_rows_(frontgi::tile_rows(
            std::max(update.first.depth(), update.second.depth()) * sizeof(R), kStripRows)),
        first_(cpu, team, update.first),
        second_(cpu, team, update.second),
        operands_(team,
                  tile_rows_ * (kWidens ? std::max(update.first.depth(), update.second.depth())
                                        : update.first.depth() + out.width)),
        places_(team, kWidens ? 0 : tile_rows_),
        hidden_tiles_(team, tile_rows_ * update.second.depth()) {}

  int64_t tile_rows() const { return tile_rows_; }

  void pack(Worker& worker) const {
    first_.pack(worker);
    if (update_.has_second) second_.pack(worker);
  }

  // The input is of T or of R. It comes from `origin`, whose next rows are fetched meanwhile: a
  // node's own row, and those of its near neighbours, are the part of a gather that is in order.
  template <class In, class Origin>
  void apply(const Worker& worker, Range rows, Matrix<const In> input,
             Matrix<const Origin> origin) const {
    const Upcoming upcoming = prefetches_ ? next_tile(rows, origin) : Upcoming();
    R* const scratch = operands_.of(worker);
    const auto left = operand(input, scratch);
    const auto root = operand(update_.first.root.row_range(rows),
                              scratch + (kWidens ? rows.size() * input.width : 0));
    const Matrix<T> result = out_.row_range(rows);

    if constexpr (kWidens) {
      multiply(worker, left, root, result, upcoming);
    } else if (const LiveRows<R> live(sparse_, left, root, {}, places_.of(worker));
               live.are_few()) {
      const int64_t stride = left.width + root.width + result.width;
      const Matrix<R> few{scratch, live.count() + 1, stride, stride};
      const Matrix<R> roots = few.columns({left.width, left.width + root.width}),
                      products = few.columns({stride - result.width, stride});
      live.gathered_with_zeros(left, few);
      if (root) live.gathered_with_zeros(root, roots);
      multiply(worker, few.columns({0, left.width}).read_only(), roots.read_only(), products, {});
      live.spread(products.read_only(), result);
    } else {
      const bool is_zero =
          root && LiveRows<R>(sparse_, left, {}, {}, places_.of(worker)).count() == 0;
      multiply(worker, left, root, result, upcoming,
               is_zero ? ZeroOperand::kInput : ZeroOperand::kNone);
    }
  }

 private:
  static constexpr bool kWidens = !std::is_same_v<T, R>;

  void multiply(const Worker& worker, Matrix<const R> input, Matrix<const R> root, Matrix<T> out,
                Upcoming upcoming, ZeroOperand zero = ZeroOperand::kNone) const {
    if (!update_.has_second) return first_.multiply(worker, input, root, out, upcoming, zero);
    const int64_t width = update_.second.depth();
    const Matrix<R> hidden{hidden_tiles_.of(worker), out.rows, width, width};
    first_.multiply(worker, input, root, hidden, {}, zero);
    second_.multiply(worker, operand(hidden.read_only(), operands_.of(worker)), {}, out, upcoming);
  }

  template <class Origin>
  Upcoming next_tile(Range rows, Matrix<const Origin> origin) const {
    const Range next = Range{rows.end, out_.rows}.piece(0, rows.size());
    const Matrix<const T> root = update_.first.root;
    const bool is_root = static_cast<const void*>(origin.data) == root.data;
    if (is_root || origin.rows < next.end) return Upcoming(root.row_range(next));
    return Upcoming(origin.row_range(next), root.row_range(next));
  }

  // Rows as the GEMM reads them: themselves, or a copy in `scratch` that is widened or in pairs.
  template <class In>
  Matrix<const R> operand(Matrix<const In> rows, R* scratch) const {
    const int64_t words = ceil_div(rows.width, kernels_.inputs_per_word);
    const Matrix<R> copy{scratch, rows.rows, words, words};
    if (kernels_.inputs_per_word > 1) {
      // Rows that are whole, aligned words are pairs as they stand.
      if (std::is_same_v<In, T> &&
          (rows.width | rows.stride | reinterpret_cast<intptr_t>(rows.data) / 2) % 2 == 0)
        return {reinterpret_cast<const R*>(rows.data), rows.rows, words, rows.stride / 2};
      const Matrix<T> pairs{reinterpret_cast<T*>(scratch), rows.rows, rows.width, 2 * words};
      for (int64_t row = 0; row < rows.rows && words > 0; ++row) {
        pairs[row][2 * words - 1] = T{};
        if constexpr (std::is_same_v<In, T>) std::copy_n(rows[row], rows.width, pairs[row]);
      }
      if constexpr (!std::is_same_v<In, T>) conversions_.narrow(rows, pairs);
    } else if constexpr (std::is_same_v<In, R>) {
      return rows;
    } else if (rows) {
      conversions_.widen(rows, copy);
    }
    return copy.read_only();
  }

  const GemmKernels<T>& kernels_;
  const Conversions<T>& conversions_;
  const SparseKernels<R>& sparse_;
  const bool prefetches_;
  const Update<T> update_;
  const Matrix<T> out_;
  const int64_t tile_rows_;
  const PackedDense<T> first_, second_;
  const PerWorker<R> operands_;
  const PerWorker<int32_t> places_;
  const PerWorker<R> hidden_tiles_;
};

}  // namespace frontgi
