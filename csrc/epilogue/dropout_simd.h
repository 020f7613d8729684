// Dropout's factors, from a mask or else from a hash, which programs saved by 0.2.0 ask for.

#include "dropout/bits_simd.h"
#include "programs/dropout_hash.h"

template <class R>
class RowDraws {
 public:
  template <class T>
  FRONTGI_INLINE RowDraws(const Epilogue<T>& job, int64_t row, int64_t width)
      : mask_(job.kept),
        key_(job.seed ? row_key(*job.seed, row) : row * width),
        threshold_(drop_threshold(job.p)),
        scale_(kept_scale(job.p)) {}

  // 0 or 1 / (1 - p) for each column from `first`. As in torch, a dropped NaN stays NaN.
  FRONTGI_INLINE Vector<R> factors(int64_t first) const {
    if (mask_) return where_set(mask_, key_ + first, scale_);
    const auto bits =
        hashed(lane_numbers<uint32_t, kLanes<R>>() + static_cast<uint32_t>(first), key_);
    const auto kept = __builtin_convertvector(bits >= threshold_, Vector<Integer<R>>);
    return kept ? splat<Vector<R>>(scale_) : Vector<R>{};
  }

 private:
  const uint8_t* const mask_;
  const uint64_t key_;  // of the hash, or the row's first bit in the mask
  const uint32_t threshold_;
  const R scale_;
};
