// The atoms of a bin share their candidates, which are moved to their images once and then
// filtered. The filter works in float32, in radii from the first atom of the bin.

class Candidates {
 public:
  Candidates(const PeriodicSearch& job, Range targets, int64_t* next, const PeriodicEdges* out)
      : job_(job), targets_(targets), next_(next), out_(out) {}

  void operator()(Range places, Shift image) {
    const Vec3 offset = job_.lattice_of(job_.atoms[targets_.begin]).offset_of(image);
    for (int64_t place = places.begin; place < places.end; ++place) {
      const Atom& atom = job_.atoms[place];
      for (int axis = 0; axis < 3; ++axis)
        coordinates_[axis][count_] = local(atom.wrapped.at[axis] + offset.at[axis], axis);
      sources_[count_] = {atom.row, image - atom.cell};
      if (++count_ == kRoom) flush();
    }
  }

  void flush() {
    for (int64_t spare = count_; spare % kStep != 0; ++spare) {
      for (int axis = 0; axis < 3; ++axis) coordinates_[axis][spare] = INFINITY;
    }
    for (int64_t place = targets_.begin; place < targets_.end; ++place) {
      if (out_ && place + 1 < job_.pos.rows) prefetch_edges(next_[job_.atoms[place + 1].row]);
      pair_with(job_.atoms[place]);
    }
    count_ = 0;
  }

 private:
  static constexpr int kRoom = 512, kStep = kLanes<float>;

  FRONTGI_INLINE float local(double coordinate, int axis) const {
    return (coordinate - origin_.at[axis]) * per_radius_;
  }

  // The atoms' order is not that of their rows. About a sixth of the candidates are edges.
  FRONTGI_INLINE void prefetch_edges(int64_t start) const {
    for (int64_t edge = start; edge < start + count_ / 6; edge += kCacheLine / sizeof(int64_t)) {
      __builtin_prefetch(out_->source + edge, 1);
      __builtin_prefetch(out_->target + edge, 1);
      for (int64_t entry = 3 * edge; entry < 3 * edge + 24; entry += 8) {
        __builtin_prefetch(out_->narrow_shifts ? static_cast<void*>(out_->narrow_shifts + entry)
                                               : out_->wide_shifts + entry,
                           1);
      }
    }
  }

  FRONTGI_INLINE void pair_with(const Atom& atom) {
    const Atom target = atom;
    float centre[3], largest = 0;
    for (int axis = 0; axis < 3; ++axis) {
      centre[axis] = local(target.wrapped.at[axis], axis);
      largest = std::max(largest, std::fabs(centre[axis]));
    }
    const float slack = kSlack * (largest + 4), most = 1 + slack, least = std::max(1 - slack, 0.f);
    int32_t chosen[kRoom + kStep], found = 0;
    for (int32_t first = 0; first < count_; first += kStep) {
      Vector<float> distance = {};
      FRONTGI_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        const auto offset = load_raw<kStep>(coordinates_[axis] + first) - centre[axis];
        distance = multiply_add(offset, offset, distance);
      }
      uint32_t near = lane_bits(distance < most * most);
      const uint32_t sure = lane_bits(distance < least * least) & lane_bits(distance > 0);
      for (uint32_t unsure = near & ~sure; unsure; unsure &= unsure - 1) {
        const int lane = std::countr_zero(unsure);
        const Source& source = sources_[first + lane];
        near ^= !job_.is_edge(source.row, target, source.shift + target.cell) << lane;
      }
      if (out_) store_chosen<kStep>(chosen + found, lane_numbers<int32_t, kStep>() + first, near);
      found += std::popcount(near);
    }
    const int64_t start = next_[target.row];
    next_[target.row] += found;
    if (!out_) return;
    const PeriodicEdges out = *out_;
    for (int32_t edge = 0; edge < found; ++edge) {
      const Source source = sources_[chosen[edge]];
      out.write(start + edge, source.row, target.row, source.shift + target.cell);
    }
  }

  struct Source {
    int32_t row;
    Shift shift;
  };

  const PeriodicSearch& job_;
  const Range targets_;
  int64_t* const next_;
  const PeriodicEdges* const out_;
  const Vec3 origin_ = job_.atoms[targets_.begin].wrapped;
  const double per_radius_ = 1 / job_.radius;
  alignas(kCacheLine) float coordinates_[3][kRoom];
  Source sources_[kRoom];
  int32_t count_ = 0;
};

inline void pair_up(const PeriodicSearch& job, const TimeSlice& slice, PairingLeft& progress,
                    int64_t* next, const PeriodicEdges* out) {
  // The most targets that share candidates, and the comparisons between two looks at the clock.
  constexpr int64_t kMostTargets = 256, kWorkPerLook = 1 << 16;
  PairingLeft left = progress;
  int64_t work = 0;
  for (bool goes_on = !slice.is_over(); goes_on && left.places.size() > 0;) {
    const Range most = left.places.piece(0, kMostTargets);
    const Atom& first = job.atoms[most.begin];
    Range bin{most.begin, most.begin};
    while (bin.end < most.end && job.atoms[bin.end].key == first.key) ++bin.end;

    Candidates candidates(job, bin, next, out);
    job.for_each_run(first, !out, left.runs_done, [&](Range places, Shift image) {
      candidates(places, image);
      if (++left.runs_done == left.most_runs) return false;
      if ((work += (places.size() + 1) * bin.size()) < kWorkPerLook) return true;
      work = 0;
      return goes_on = !slice.is_over();
    });
    candidates.flush();
    if (goes_on) left.places.begin = bin.end, left.runs_done = 0;
  }
  progress = left;
}
