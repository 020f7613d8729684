#pragma once

#include <span>

#include "programs/formula.h"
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

// A staged row, and the row of the result that it goes to.
struct Delivery {
  int32_t place, row;
};

template <class R>
struct FormulaKernels {
  // Any instruction but a product, a scatter or a sum over edges.
  void (*compute)(const Formula<R>&, const Instruction<R>&, const Tile<R>&);
  void (*scatter)(const Formula<R>&, const Instruction<R>&, Matrix<const R> staged,
                  std::span<const Delivery>, Range now);
  void (*add_rows)(Matrix<const R>, R* total);
};

}  // namespace frontgi
