#pragma once

#include "update/upcoming.h"

namespace frontgi {

// The rows of a register tile. Six leave room for the panel's vectors and one broadcast in 16
// registers (6 x 2) and in 32 (6 x 4).
inline constexpr int kStripRows = 6;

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
};

}  // namespace frontgi
