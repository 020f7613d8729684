// The rows of one or two matrices that will be read next. A GEMM requests their lines as it goes,
// at an even pace, so that memory is busy while the multipliers are.
#pragma once

#include <algorithm>
#include <utility>

#include "programs/views.h"
#include "runtime/memory.h"

namespace frontgi {

class Upcoming {
 public:
  static constexpr int64_t kSteps = 16;  // of the product, between requests

  Upcoming() = default;
  template <class First, class Second = First>
  explicit Upcoming(Matrix<const First> first, Matrix<const Second> second = {})
      : now_(stretch(first)), then_(stretch(second)) {}

  // The same prefetches, spread evenly over this many steps.
  Upcoming over(int64_t steps) const {
    Upcoming paced = *this;
    paced.burst_ = std::min(ceil_div(now_.size() + then_.size(), steps / kSteps + 1), kMostLines);
    return paced;
  }

  // Whether there was anything left to request.
  [[gnu::always_inline]] bool request() {
    if (now_.size() == 0) now_ = std::exchange(then_, {});
    const Range lines = now_.piece(0, burst_);
    for (; now_.begin < lines.end; ++now_.begin)
      __builtin_prefetch(reinterpret_cast<const void*>(now_.begin * kCacheLine));
    return lines.size() > 0;
  }

 private:
  // A longer burst would fill the core's queue of misses, and stall the product.
  static constexpr int64_t kMostLines = 32;

  // The cache lines from the first row to the last, unless most of them would go unread.
  template <class T>
  static Range stretch(Matrix<const T> rows) {
    if (!rows || rows.rows == 0 || rows.stride > 2 * rows.width) return {};
    return {reinterpret_cast<intptr_t>(rows[0]) / kCacheLine,
            ceil_div(reinterpret_cast<intptr_t>(rows[rows.rows - 1] + rows.width), kCacheLine)};
  }

  Range now_, then_;
  int64_t burst_ = kMostLines;
};

}  // namespace frontgi
