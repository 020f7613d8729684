// The running results that the aggregating programs are made of.

// A block of a neighbour's row. At full precision, the source's scale is rounded into it before the
// edge's weight is applied, so a copy of x that is already scaled gives the same bits.
template <class Block, class T, bool Scaled, bool Weighted>
struct Message {
  using V = typename Block::Value;

  typename Block::template Piece<T> row;
  Real<T> scale, weight;
  Edge edge;

  FRONTGI_INLINE V operator[](int v) const { return Scaled ? row[v] * scale : row[v]; }

  FRONTGI_INLINE V added_to(V sum, int v) const {
    if (Weighted) return multiply_add(splat<V>(weight), (*this)[v], sum);
    // No 16-bit copy is scaled, and fusing the product pays for the widening.
    if (Scaled && sizeof(T) == 2) return multiply_add(splat<V>(scale), row[v], sum);
    return sum + (*this)[v];
  }
};

template <class Block>
struct Total {
  typename Block::Value value[Block::kVectors];

  template <class M>
  FRONTGI_INLINE void offer(const M& message) {
    Block::each([&](int v) { value[v] = message.added_to(value[v], v); });
  }
  FRONTGI_INLINE void merge(const Total& later) {
    Block::each([&](int v) { value[v] += later.value[v]; });
  }
};

// A running maximum and its edge. The first of equal messages wins, and so does the first NaN.
template <class Block, class R>
struct Greatest {
  using V = typename Block::Value;
  using Index = typename Block::Index;

  V value[Block::kVectors];
  Index winner[Block::kVectors];
  int32_t first;  // the first message, which wins wherever nothing beats -infinity

  FRONTGI_INLINE static Greatest of_nothing() {
    Greatest empty;
    Block::each([&](int v) {
      empty.value[v] = splat<V>(-std::numeric_limits<R>::infinity());
      empty.winner[v] = Block::index(kNoWinner);
    });
    empty.first = kNoWinner;
    return empty;
  }

  template <class M>
  FRONTGI_INLINE void offer(const M& message, R weight) {
    const int32_t edge = message.edge.index;
    Block::each([&](int v) { challenge(v, weight * message[v], Block::index(edge)); });
    first = first == kNoWinner ? edge : first;
  }

  FRONTGI_INLINE void merge(const Greatest& later) {
    Block::each([&](int v) { challenge(v, later.value[v], later.winner[v]); });
    first = first == kNoWinner ? later.first : first;
  }

  FRONTGI_INLINE void write_winners(Block block, Matrix<int32_t> out, int64_t row) {
    Block::each(
        [&](int v) { winner[v] = winner[v] == kNoWinner ? Block::index(first) : winner[v]; });
    block.write(out, row, winner);
  }

 private:
  FRONTGI_INLINE void challenge(int v, V challenger, Index edge) {
    const auto wins = (!(challenger <= value[v])) & (value[v] == value[v]);
    value[v] = wins ? challenger : value[v];
    winner[v] = wins ? edge : winner[v];
  }
};
