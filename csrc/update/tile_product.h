#pragma once

#include "runtime/cpu.h"
#include "update/upcoming.h"

namespace frontgi {

// The rows of a register tile. Six leave room for the panel's vectors and one broadcast in 16
// registers (6 x 2) and in 32 (6 x 4).
inline constexpr int kStripRows = 6;

// An operand of a tile that is all zeros, so that its products may be left out.
enum class ZeroOperand { kNone, kInput, kRoot };

// out = relu([input, root] * weights + bias) for one tile of rows.
//
// The weights are packed in panels of panel_width output columns, padded with zeros. A panel is its
// bias, then one row for each column of `input`, then one for each of `root`.
//
// Where a table multiplies pairs, each word of the operands and the weights is two bfloat16 inputs.
template <class R, class Out = R>
struct TileProduct {
  Matrix<const R> input, root;
  const R* panels;
  bool relu;
  Matrix<Out> out;
  bool requests_panels = false;  // ahead of their turn, because they outgrow the core's cache
  Upcoming upcoming = {};
  ZeroOperand skipped = ZeroOperand::kNone;  // only beside finite weights

  int64_t input_depth() const { return skipped == ZeroOperand::kInput ? 0 : input.width; }
  int64_t root_depth() const { return skipped == ZeroOperand::kRoot ? 0 : root.width; }
};

// The kernels of one instruction set, together with the tile sizes that they were written for.
template <class T>
struct GemmKernels {
  using R = Real<T>;

  int64_t panel_width;      // the register tile is kStripRows x panel_width
  int64_t inputs_per_word;  // of a TileProduct: 2 with dot-product instructions
  void (*multiply_tile)(const TileProduct<R>&);
  void (*multiply_and_narrow)(const TileProduct<R, T>&);
  void (*pack_panels)(Matrix<const T>, R* panels);
  void (*add_outer_products)(Matrix<const R> left, const R* panels, Matrix<R> total, Upcoming);
  void (*pull_back_and_sum)(Matrix<const R> grad, Matrix<const R> rectified, Matrix<R> copy,
                            R* sums);
  const GemmKernels* in_pairs = nullptr;

  static const GemmKernels& of(const Cpu& cpu) {
    const GemmKernels& table = cpu.kernels<GemmKernels>();
    const bool has_pairs = cpu.instruction_set().products == BFloat16Products::kPairs;
    return has_pairs && table.in_pairs ? *table.in_pairs : table;
  }
};

}  // namespace frontgi
