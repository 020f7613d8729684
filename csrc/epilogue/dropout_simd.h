// Dropout without a mask: each element's draw is a hash of the seed, its row and its column. So
// backward draws it again, and neither threads nor the width of a vector can change it.
// frontgi_torch/ops/dropout.py has the same hash in torch operators.

template <class R>
class RowDraws {
 public:
  template <class T>
  FRONTGI_INLINE RowDraws(const Epilogue<T>& job, int64_t row)
      : key_(row_key(job.seed, row)),
        threshold_(std::min(job.p * 0x1p32, 0x1p32 - 1)),
        scale_(job.p < 1 ? 1 / (1 - job.p) : 0) {}

  // 0 or 1 / (1 - p) for each column from `first`. As in torch, a dropped NaN stays NaN.
  FRONTGI_INLINE Vector<R> factors(int64_t first) const {
    // The key's halves enter at two depths, so that no two rows are shifts of one another.
    auto bits = lane_numbers<uint32_t, kLanes<R>>() + static_cast<uint32_t>(first + key_);
    bits *= 0x9e3779b1;
    bits = (bits ^ bits >> 16 ^ static_cast<uint32_t>(key_ >> 32)) * 0x85ebca6b;
    bits = (bits ^ bits >> 15) * 0xc2b2ae35;
    const auto kept = __builtin_convertvector(bits >= threshold_, Vector<Integer<R>>);
    return kept ? splat<Vector<R>>(scale_) : Vector<R>{};
  }

 private:
  // Steele, Lea and Flood's SplitMix64, at the row's place in the seed's sequence.
  FRONTGI_INLINE static uint64_t row_key(uint64_t seed, uint64_t row) {
    uint64_t bits = seed + (row + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  const uint64_t key_;
  const uint32_t threshold_;
  const R scale_;
};
