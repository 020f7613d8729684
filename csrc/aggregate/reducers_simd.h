// The running state of one block of one output row, held in registers. Each reducer can be offered
// a neighbour's message, and can merge the result of a hub's chunk.

// A block of a neighbour's row. At full precision, the source's scale is rounded into it before the
// edge's weight is applied, so a copy of x that is already scaled gives the same bits.
template <class T, class Block, bool Scaled, bool Weighted>
struct Message {
  const T* columns;
  Block block;
  Real<T> scale, weight;
  int64_t source, edge;

  using V = Vector<Real<T>, Block::kLanes>;

  FRONTGI_INLINE V operator[](int v) const { return Scaled ? unscaled(v) * scale : unscaled(v); }

  FRONTGI_INLINE V added_to(V sum, int v) const {
    if (Weighted) return multiply_add(splat<V>(weight), (*this)[v], sum);
    // No 16-bit copy is scaled, and fusing the product pays for the widening.
    if (Scaled && sizeof(T) == 2) return multiply_add(splat<V>(scale), unscaled(v), sum);
    return sum + (*this)[v];
  }

  FRONTGI_INLINE V unscaled(int v) const { return load<Block::kLanes>(columns + block.offset(v)); }
};

template <class T, class Block>
struct Sum {
  using R = Real<T>;
  using V = Vector<R, Block::kLanes>;
  static constexpr bool kPicksWinner = false, kReadsRoot = false;

  V value[Block::kVectors] = {};

  template <class M>
  FRONTGI_INLINE void offer(const Aggregation<T>&, const M& message) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) value[v] = message.added_to(value[v], v);
  }

  FRONTGI_INLINE void merge(Block block, Aggregated<R> partials, int64_t chunk) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v)
      value[v] += load<Block::kLanes>(partials.values[chunk] + block[v]);
  }
};

// Subtracting before summing keeps the precision of points that are far from the origin.
template <class T, class Block>
struct DifferenceSum : Sum<T, Block> {
  using V = Vector<Real<T>, Block::kLanes>;
  static constexpr bool kReadsRoot = true;

  V root[Block::kVectors];

  FRONTGI_INLINE void begin_at(const T* root_row, Block block) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) root[v] = load<Block::kLanes>(root_row + block[v]);
  }

  template <class M>
  FRONTGI_INLINE void offer(const Aggregation<T>&, const M& message) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v)
      this->value[v] = multiply_add(splat<V>(message.weight), root[v] - message[v], this->value[v]);
  }
};

template <class R, int Lanes>
FRONTGI_INLINE Vector<Integer<R>, Lanes> load_winners(const int32_t* from) {
  return __builtin_convertvector(load_raw<Lanes>(from), Vector<Integer<R>, Lanes>);
}

template <class T, class Block>
struct RoutedSum : Sum<T, Block> {
  using R = Real<T>;
  using V = Vector<R, Block::kLanes>;

  template <class M>
  FRONTGI_INLINE void offer(const Aggregation<T>& job, const M& message) {
    const Integer<R> position = job.position[message.edge];
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      const auto won =
          load_winners<R, Block::kLanes>(job.winner[message.source] + message.block[v]) == position;
      this->value[v] += won ? message.weight * message[v] : V{};
    }
  }
};

// The first of equal messages wins, and so does the first NaN. Min is the max of negated messages.
template <class T, class Block>
struct Max {
  using R = Real<T>;
  using V = Vector<R, Block::kLanes>;
  using Winners = Vector<Integer<R>, Block::kLanes>;
  static constexpr bool kPicksWinner = true, kReadsRoot = false;

  V value[Block::kVectors];
  Winners winner[Block::kVectors];

  // The first message holds the place from the start, so it wins even if it is -infinity.
  FRONTGI_INLINE void begin_with(int32_t first_message) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      value[v] = splat<V>(-std::numeric_limits<R>::infinity());
      winner[v] = splat<Winners>(Integer<R>(first_message));
    }
  }

  FRONTGI_INLINE void challenge(int v, V challenger, Winners id) {
    const auto wins = ~(challenger <= value[v]) & (value[v] == value[v]);
    value[v] = wins ? challenger : value[v];
    winner[v] = wins ? id : winner[v];
  }

  template <class M>
  FRONTGI_INLINE void offer(const Aggregation<T>& job, const M& message) {
    const R weight = job.reduce == Reduce::kMin ? -message.weight : message.weight;
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v)
      challenge(v, weight * message[v], splat<Winners>(Integer<R>(message.edge)));
  }

  FRONTGI_INLINE void merge(Block block, Aggregated<R> partials, int64_t chunk) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      challenge(v, load<Block::kLanes>(partials.values[chunk] + block[v]),
                load_winners<R, Block::kLanes>(partials.winner[chunk] + block[v]));
    }
  }
};
