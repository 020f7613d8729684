// A sum over the nodes, as a parameter's gradient is. Threads take groups of nodes, and each group
// has a partial result. All sizes follow from the shapes alone, and the groups are added in order.
#pragma once

#include <algorithm>

#include "simd/conversions.h"
#include "update/tile_product.h"

namespace frontgi {

// The nodes summed in registers before the total in memory is touched.
inline constexpr int64_t kChunkNodes = 22 * kStripRows;

// An odd number of cache lines, so that a column of rows spreads over all the cache's sets.
template <class R>
int64_t padded_stride(int64_t width) {
  constexpr int64_t kLine = kCacheLine / sizeof(R);
  return (ceil_div(width, kLine) | 1) * kLine;
}

// Enough groups for a large machine, yet partial results much smaller than the operands.
inline int64_t nodes_per_group(int64_t nodes, int64_t outputs, int64_t inputs) {
  constexpr int64_t kMaxGroups = 256;
  return round_up(
      std::max({4 * kChunkNodes, 8 * std::min(outputs, inputs), ceil_div(nodes, kMaxGroups)}),
      kChunkNodes);
}

// The groups' partial sums, each padded to whole vectors of columns.
template <class R>
class Partials {
 public:
  Partials(const Cpu& cpu, int64_t groups, int64_t rows, int64_t width)
      : groups_(groups),
        rows_(rows),
        width_(round_up(width, cpu.instruction_set().vector_bytes / sizeof(R))),
        storage_(groups * rows_ * padded_stride<R>(width_)) {}

  Matrix<R> of(int64_t group) const {
    const int64_t stride = padded_stride<R>(width_);
    return {storage_.data() + group * rows_ * stride, rows_, width_, stride};
  }

  static Matrix<R> cleared(Matrix<R> part) {
    for (int64_t row = 0; row < part.rows; ++row) std::fill_n(part[row], part.width, 0);
    return part;
  }

  // The rows from `first` on, summed over the groups.
  template <class T>
  void add_up(Worker& worker, const Conversions<T>& conversions, int64_t first,
              Matrix<T> out) const {
    worker.share(out ? out.rows : 0, [&](int64_t row) {
      R* const total = of(0)[first + row];
      for (int64_t group = 1; group < groups_; ++group)
        std::transform(total, total + out.width, of(group)[first + row], total, std::plus<R>());
      conversions.narrow({total, 1, out.width, width_}, out.row_range({row, row + 1}));
    });
  }

 private:
  const int64_t groups_, rows_, width_;
  const Buffer<R> storage_;
};

}  // namespace frontgi
