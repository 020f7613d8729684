// One query's candidates. A search knows the list only by `offer` and `worst`.
//
// Keeping it sorted would cost a mispredicted branch per candidate. Instead, candidates are
// appended a vector at a time, the list is cut back to about `size` now and then, and it is sorted
// once. What it calls a distance is a Ball's key.

// Ball::key under Keep::kLowest, by vectors.
template <class R>
FRONTGI_INLINE Vector<R> index_keys(Vector<R> distance, R reach, const int32_t* ids) {
  return distance <= reach ? __builtin_convertvector(load_raw<kLanes<R>>(ids), Vector<R>)
                           : splat<Vector<R>>(std::numeric_limits<R>::infinity());
}

template <class R>
class Candidates {
 public:
  static constexpr int kStep = kLanes<R>, kBinVectors = kBin / kStep;

  // The last of the lists in `memory` is the room that all of them sort in.
  FRONTGI_INLINE void begin(CandidateMemory<R> memory, int list, int lists, int64_t size, R reach) {
    const int64_t capacity = candidate_capacity(size);
    own_ = {memory.distances + list * capacity, memory.ids + list * capacity};
    spare_ = {memory.distances + lists * capacity, memory.ids + lists * capacity};
    count_ = 0;
    size_ = cut_at_ = size;
    worst_ = reach;
    worst_id_ = INT32_MAX;
  }

  // Nothing farther can be among the nearest `size`, and nothing nearer has been dropped.
  FRONTGI_INLINE R worst() const { return worst_; }
  // The tie-break: a candidate at exactly worst() with a higher id cannot enter the list.
  FRONTGI_INLINE int32_t worst_id() const { return worst_id_; }
  FRONTGI_INLINE int64_t count() const { return count_; }
  FRONTGI_INLINE R* distances() const { return own_.distances; }
  FRONTGI_INLINE int32_t* ids() const { return own_.ids; }

  // Whether any of a bin's distances is worth offering. NaN never is.
  FRONTGI_INLINE bool wants(const Vector<R> (&distance)[kBinVectors]) const {
    auto any = distance[0] <= worst_;
    FRONTGI_UNROLL
    for (int v = 1; v < kBinVectors; ++v) any |= distance[v] <= worst_;
    return lane_bits(any) != 0;
  }

  // A bin's distances, none negative. Returns whether it is time to cut back.
  FRONTGI_INLINE bool offer(const R* distances, const int32_t* ids) {
    const CandidateMemory<R> own = own_;
    const R worst = worst_;
    int64_t count = count_;
    FRONTGI_UNROLL
    for (int v = 0; v < kBinVectors; ++v) {
      const Vector<R> distance = load_raw<kStep>(distances + v * kStep);
      const uint32_t bits = lane_bits(distance <= worst);
      store_chosen<kStep>(own.distances + count, distance, bits);
      store_chosen<kStep>(own.ids + count, load_raw<kStep>(ids + v * kStep), bits);
      count += __builtin_popcount(bits);
    }
    count_ = count;
    return count >= cut_at_;
  }

  // Leaves at least `size` candidates, and not many more.
  [[gnu::noinline]] void cut_back() {
    cut_at_ = size_ + size_ / 4 + 8;
    R pivots[kPivots];
    if (count_ < kPivots) {
      for (int pivot = 0; pivot < kPivots; ++pivot)
        pivots[pivot] = own_.distances[pivot * count_ / kPivots];
    }
    const R* const newest = count_ < kPivots ? pivots : own_.distances + count_ - kPivots;
    const R reached = RankedPivots<R>(newest, own_.distances, count_).least_reaching(size_);
    worst_id_ = reached < worst_ ? INT32_MAX : worst_id_;
    worst_ = std::min(worst_, reached);
    keep_within(worst_);
    if (count_ >= cut_at_) [[unlikely]] {  // ties, or unlucky pivots
      sort();
      count_ = size_;
      worst_ = own_.distances[size_ - 1];
      worst_id_ = own_.ids[size_ - 1];
    }
  }

  FRONTGI_INLINE void keep_within(R limit) {
    const CandidateMemory<R> own = own_;
    const int64_t count = count_;
    int64_t kept = 0;
    for (int64_t index = 0; index < count; index += kStep) {
      const Vector<R> distance = load_raw<kStep>(own.distances + index);
      const uint32_t bits = lane_bits(distance <= limit) & lanes_within<kStep>(count - index);
      store_chosen<kStep>(own.ids + kept, load_raw<kStep>(own.ids + index), bits);
      store_chosen<kStep>(own.distances + kept, distance, bits);
      kept += __builtin_popcount(bits);
    }
    count_ = kept;
  }

  // Sorts by (distance, id).
  [[gnu::noinline]] void sort() {
    count_ <= kLongestRankSort ? sort_by_rank() : sort_by_comparison();
    std::memcpy(own_.distances, spare_.distances, count_ * sizeof(R));
    std::memcpy(own_.ids, spare_.ids, count_ * sizeof(int32_t));
  }

  // Sorts, and writes the row of `query`.
  FRONTGI_INLINE void answer(const Answers<R>& answers, int64_t query, SearchReport& report) {
    count_ <= kLongestRankSort ? sort_by_rank() : sort_by_comparison();
    write_row(answers, query, spare_.distances, spare_.ids, count_, report);
  }

 private:
  // Comparing all pairs by vectors beats n log n scalar comparisons up to about here.
  static constexpr int64_t kLongestRankSort = 32 * kStep;

  // Floats that are not negative compare as their bits do. Subtracting 1 where the other id is
  // lower turns "less" into "less or equal" for exactly the ties that it wins.
  void sort_by_rank() const {
    using Bits = Vector<Integer<R>>;
    const CandidateMemory<R> own = own_, spare = spare_;
    const int64_t count = count_;
    constexpr int kTogether = 3;
    Integer<R> places[kLongestRankSort + kTogether * kStep];
    for (int64_t first = 0; first < count; first += kTogether * kStep) {
      Bits bits[kTogether], id[kTogether], rank[kTogether] = {};
      FRONTGI_UNROLL
      for (int v = 0; v < kTogether; ++v) {
        bits[v] = (Bits)load_raw<kStep>(own.distances + first + v * kStep);
        id[v] = __builtin_convertvector(load_raw<kStep>(own.ids + first + v * kStep), Bits);
      }
      for (int64_t other = 0; other < count; ++other) {
        const Bits other_bits = (Bits)splat<Vector<R>>(own.distances[other]),
                   other_id = splat<Bits>(Integer<R>(own.ids[other]));
        FRONTGI_UNROLL
        for (int v = 0; v < kTogether; ++v) rank[v] -= other_bits + (other_id < id[v]) < bits[v];
      }
      FRONTGI_UNROLL
      for (int v = 0; v < kTogether; ++v) store_raw<kStep>(places + first + v * kStep, rank[v]);
    }
    for (int64_t index = 0; index < count; ++index) {
      spare.distances[places[index]] = own.distances[index];
      spare.ids[places[index]] = own.ids[index];
    }
  }

  void sort_by_comparison() const { sort_candidates(own_, count_, spare_); }

  CandidateMemory<R> own_, spare_;
  int64_t count_, size_, cut_at_;
  R worst_;
  int32_t worst_id_;
};

// Offers one bin to each list whose bit is set, and returns the bits of those whose worst() has
// changed. Passes over masks mispredict once each, where branches would once per query.
template <class R>
FRONTGI_INLINE uint64_t offer_bin(Candidates<R>* lists, uint64_t wanting, Matrix<R> distances,
                                  const int32_t* ids) {
  uint64_t long_lists = 0;
  for (; wanting; wanting &= wanting - 1) {
    const int query = __builtin_ctzll(wanting);
    long_lists |= uint64_t{lists[query].offer(distances[query], ids)} << query;
  }
  for (uint64_t left = long_lists; left; left &= left - 1) lists[__builtin_ctzll(left)].cut_back();
  return long_lists;
}
