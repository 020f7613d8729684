// A formula computes rows for each edge from gathered rows, and reduces or writes them. Both
// devices interpret it on tiles of edges, so no intermediate row goes to main memory.
#pragma once

#include <algorithm>
#include <vector>

#include "programs/csr.h"
#include "programs/epilogue_jobs.h"

namespace frontgi {

// In the order of `Op` in ops/formula/terms.py, which says what each does.
// clang-format off
enum class Op : int16_t {
  // Leaves.
  kRead, kGather, kShared, kConstant,
  // Of two elements.
  kAdd, kSubtract, kMultiply, kDivide, kEqual, kPullBack, kSigmoidSlope,
  // Of one element.
  kAffine, kActivate, kExp, kSigmoid, kTanh, kSoftplus, kSqrt, kReciprocal,
  // Along a row.
  kSpread, kFold, kTake, kJoin, kProduct,
  // Sinks.
  kWrite, kScatterSum, kScatterExtreme, kTotal, kOuter,
};
// clang-format on

FRONTGI_HOST_DEVICE constexpr bool is_binary(Op op) {
  return op >= Op::kAdd && op < Op::kAffine;
}
FRONTGI_HOST_DEVICE constexpr bool is_elementwise(Op op) {
  return op >= Op::kAdd && op < Op::kSpread;
}
FRONTGI_HOST_DEVICE constexpr bool is_sink(Op op) {
  return op >= Op::kWrite;
}
FRONTGI_HOST_DEVICE constexpr bool is_scatter(Op op) {
  return op == Op::kScatterSum || op == Op::kScatterExtreme;
}

// A value's place in a tile, in elements for each edge. Its rows are adjacent.
struct Slot {
  int32_t start = 0, width = 0;
};

template <class R>
struct Instruction {
  Op op;
  int16_t tensor, other;  // an input or result, and its index or bias
  Slot out, a, b;
  int32_t count, offset;
  R alpha, beta;
};

template <class R>
struct Operand {
  Matrix<R> rows;  // of a weight, the stride is between outputs
  int64_t column_stride = 1;
  Ids ids = {};

  // An index from the end counts as in Python.
  FRONTGI_HOST_DEVICE int64_t row_of(int32_t id) const { return id < 0 ? id + rows.rows : id; }
};

template <class R>
struct Formula {
  int64_t edges;
  int64_t tile_width;  // the elements that each edge of a tile needs
  std::vector<Instruction<R>> instructions;
  std::vector<Operand<R>> operands;  // the inputs, and then the results
  int64_t first_result;

  // Any other result starts from zero.
  bool is_written(int64_t result) const {
    return std::ranges::any_of(instructions, [&](const Instruction<R>& step) {
      return step.op == Op::kWrite && step.tensor == result;
    });
  }
};

template <class R>
void run_formula(const Cpu& cpu, const Formula<R>& formula);

namespace gpu {
template <class R>
void run_formula(const Gpu& gpu, const Formula<R>& formula, const Csr& groups);
}

}  // namespace frontgi
