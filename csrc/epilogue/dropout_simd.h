// Dropout without a mask. Backward draws it again, and neither threads nor the width of a vector
// can change it.

#include "epilogue/dropout_hash.h"

template <class R>
class RowDraws {
 public:
  template <class T>
  FRONTGI_INLINE RowDraws(const Epilogue<T>& job, int64_t row)
      : key_(job.seed ? row_key(*job.seed, row) : 0),
        threshold_(drop_threshold(job.p)),
        scale_(kept_scale(job.p)) {}

  // 0 or 1 / (1 - p) for each column from `first`. As in torch, a dropped NaN stays NaN.
  FRONTGI_INLINE Vector<R> factors(int64_t first) const {
    const auto bits =
        hashed(lane_numbers<uint32_t, kLanes<R>>() + static_cast<uint32_t>(first), key_);
    const auto kept = __builtin_convertvector(bits >= threshold_, Vector<Integer<R>>);
    return kept ? splat<Vector<R>>(scale_) : Vector<R>{};
  }

 private:
  const uint64_t key_;
  const uint32_t threshold_;
  const R scale_;
};
