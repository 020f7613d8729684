#pragma once

#include "formula/formula.h"
#include "runtime/cpu.h"

namespace frontgi {

// The values of some consecutive edges.
template <class R>
struct Tile {
  R* memory;
  int64_t capacity;  // in edges: a multiple of every vector's lanes
  Range edges;

  Matrix<R> operator[](Slot slot) const {
    return {memory + slot.start * capacity, edges.size(), slot.width, slot.width};
  }
};

// Which of a result's rows a thread adds to. Runs of rows are dealt by a hash, since a few tiles of
// sorted edges reach only neighbouring rows.
struct RowShare {
  uint32_t owner, owners;

  bool has(uint32_t row) const { return ((row / 16 * 0x9e3779b1u) >> 16) * owners >> 16 == owner; }
};

inline constexpr int64_t kMostTileEdges = 512;

template <class R>
struct FormulaKernels {
  // Any instruction but a product, a scatter or a sum over edges.
  void (*compute)(const Formula<R>&, const Instruction<R>&, const Tile<R>&);
  void (*scatter)(const Formula<R>&, const Instruction<R>&, Matrix<const R> sent, Range edges,
                  RowShare);
  void (*add_rows)(Matrix<const R>, R* total);
};

}  // namespace frontgi
