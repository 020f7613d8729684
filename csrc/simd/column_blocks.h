// Covers a row of any width with blocks that fit the registers, without masks or scalar tails: the
// last vector is moved back to end at the row's end, and recomputes the columns that it overlaps.

template <int LaneCount, int VectorCount>
struct ColumnBlock {
  static constexpr int kLanes = LaneCount, kVectors = VectorCount;
  int64_t first, last_offset;  // the first vector's column, and how far from it the last one is

  FRONTGI_INLINE int64_t offset(int vector) const {
    return vector == kVectors - 1 ? last_offset : vector * kLanes;
  }
  FRONTGI_INLINE int64_t operator[](int vector) const { return first + offset(vector); }
};

// The columns from `first` on need at most Vectors vectors.
template <int Lanes, int Vectors, class Visitor>
FRONTGI_INLINE void visit_last_block(int64_t first, int64_t width, const Visitor& visitor) {
  if constexpr (Vectors > 1) {
    if (width - first <= (Vectors - 1) * Lanes) {
      return visit_last_block<Lanes, Vectors - 1>(first, width, visitor);
    }
  }
  visitor(ColumnBlock<Lanes, Vectors>{first, width - Lanes - first});
}

// A row narrower than one full vector takes two shorter ones, in one block if that may have two.
template <int Lanes, int MaxVectors, class Visitor>
FRONTGI_INLINE void visit_narrow_row(int64_t width, const Visitor& visitor) {
  if constexpr (Lanes == 1) {
    if (width == 1) visitor(ColumnBlock<1, 1>{0, 0});
  } else if (width < Lanes) {
    visit_narrow_row<Lanes / 2, MaxVectors>(width, visitor);
  } else if constexpr (MaxVectors > 1) {
    visitor(ColumnBlock<Lanes, 2>{0, width - Lanes});
  } else {
    visitor(ColumnBlock<Lanes, 1>{0, 0});
    if (width > Lanes) visitor(ColumnBlock<Lanes, 1>{Lanes, width - 2 * Lanes});
  }
}

template <class R, int MaxVectors, class Visitor>
FRONTGI_INLINE void for_each_column_block(int64_t width, const Visitor& visitor) {
  constexpr int kStep = MaxVectors * kLanes<R>;
  if (width < kLanes<R>) return visit_narrow_row<kLanes<R> / 2, MaxVectors>(width, visitor);
  int64_t first = 0;
  for (; first + kStep <= width; first += kStep) {
    visitor(ColumnBlock<kLanes<R>, MaxVectors>{first, kStep - kLanes<R>});
  }
  // Each length of block is a kernel of its own, so the remainder keeps to the shorter ones.
  constexpr int kShort = std::min(MaxVectors, 8);
  for (; first + kShort * kLanes<R> < width; first += kShort * kLanes<R>) {
    visitor(ColumnBlock<kLanes<R>, kShort>{first, (kShort - 1) * kLanes<R>});
  }
  if (first < width) visit_last_block<kLanes<R>, kShort>(first, width, visitor);
}
