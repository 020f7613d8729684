// Selection without unpredictable branches: sixteen pivots are ranked in one pass over the values.

constexpr int kPivots = 16;

template <class R>
class RankedPivots {
 public:
  FRONTGI_INLINE RankedPivots(const R* pivots, const R* values, int64_t count) {
    FRONTGI_UNROLL
    for (int v = 0; v < kVectors; ++v) pivot_[v] = load_raw<kStep>(pivots + v * kStep);
#pragma GCC unroll 4
    for (int64_t index = 0; index < count; ++index) {
      FRONTGI_UNROLL
      for (int v = 0; v < kVectors; ++v)
        not_above_[v] -= splat<Vector<R>>(values[index]) <= pivot_[v];
    }
  }

  // The least pivot that has at least `rank` values at or below it, or infinity.
  FRONTGI_INLINE R least_reaching(Integer<R> rank) const {
    Vector<R> least = splat<Vector<R>>(kInfinity);
    FRONTGI_UNROLL
    for (int v = 0; v < kVectors; ++v)
      least = ((not_above_[v] >= rank) & (pivot_[v] < least)) ? pivot_[v] : least;
    return least_lane<kStep, R>(least);
  }

  // The greatest pivot that has fewer, or -infinity, and how many it has.
  FRONTGI_INLINE std::pair<R, int64_t> greatest_short_of(Integer<R> rank) const {
    Vector<R> negated = splat<Vector<R>>(kInfinity);
    Vector<Integer<R>> negated_rank = {};
    FRONTGI_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto better = (not_above_[v] < rank) & (-pivot_[v] < negated);
      negated = better ? -pivot_[v] : negated;
      negated_rank = better ? -not_above_[v] : negated_rank;
    }
    return {-least_lane<kStep, R>(negated), -least_lane<kStep, Integer<R>>(negated_rank)};
  }

 private:
  static constexpr int kStep = kLanes<R>, kVectors = kPivots / kStep;
  static constexpr R kInfinity = std::numeric_limits<R>::infinity();

  Vector<R> pivot_[kVectors];
  Vector<Integer<R>> not_above_[kVectors] = {};
};

// Copies each from[i] whose keys[i] passes, and returns how many did. `to` may be `from`.
template <class R, class E, class Test>
FRONTGI_INLINE int64_t copy_passing(const R* keys, const E* from, int64_t count, E* to,
                                    const Test& test) {
  constexpr int kStep = kLanes<R>;
  int64_t kept = 0;
  for (int64_t index = 0; index < count; index += kStep) {
    const uint32_t bits =
        lane_bits(test(load_raw<kStep>(keys + index))) & lanes_within<kStep>(count - index);
    store_chosen<kStep>(to + kept, load_raw<kStep>(from + index), bits);
    kept += __builtin_popcount(bits);
  }
  return kept;
}

// The key that would stand at `position` if they were sorted. Each round keeps about an eighth.
inline float key_at(const float* keys, int64_t count, int64_t position, float* scratch) {
  for (uint64_t round = 0;; ++round) {
    float pivots[kPivots];
    // The shift varies, so that no fixed order of the keys is bad in every round.
    const int64_t shift = (scramble(round + count) >> 32) * count >> 32;
    for (int pivot = 0; pivot < kPivots; ++pivot)
      pivots[pivot] = keys[(pivot * count + shift) / kPivots];
    const RankedPivots<float> ranked(pivots, keys, count);
    const float high = ranked.least_reaching(position + 1);
    const std::pair<float, int64_t> low = ranked.greatest_short_of(position + 1);
    count = copy_passing(keys, keys, count, scratch,
                         [&](Vector<float> key) { return (key > low.first) & (key < high); });
    keys = scratch;
    position -= low.second;
    if (position >= count) return high;
  }
}

// A stable partition, which keeps the reads of the next levels in memory order.
inline float split(const float* keys, int32_t* ids, int64_t count, int64_t left, float* key_scratch,
                   int32_t* id_scratch) {
  const float boundary = key_at(keys, count, left, key_scratch);
  int64_t placed =
      copy_passing(keys, ids, count, id_scratch, [&](Vector<float> key) { return key < boundary; });
  placed += copy_passing(keys, ids, count, id_scratch + placed,
                         [&](Vector<float> key) { return key == boundary; });
  copy_passing(keys, ids, count, id_scratch + placed,
               [&](Vector<float> key) { return key > boundary; });
  std::memcpy(ids, id_scratch, count * sizeof(int32_t));
  return boundary;
}
