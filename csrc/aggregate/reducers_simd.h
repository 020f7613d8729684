// The running state of one block of one output row, held in registers. Each reducer can be offered
// a neighbour's row, and can merge the result of a hub's chunk.

template <class T, class Block>
struct Sum {
  using R = Real<T>;
  using V = Vector<R, Block::kLanes>;
  static constexpr bool kPicksWinner = false;

  V value[Block::kVectors] = {};

  FRONTGI_INLINE void offer(const Aggregation<T>& job, Block block, int64_t source, R factor,
                            int64_t) {
    const T* const row = job.x[source];
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      value[v] = multiply_add(splat<V>(factor), load<Block::kLanes>(row + block[v]), value[v]);
    }
  }

  FRONTGI_INLINE void merge(Block block, Aggregated<R> partials, int64_t chunk) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v)
      value[v] += load<Block::kLanes>(partials.values[chunk] + block[v]);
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

  FRONTGI_INLINE void offer(const Aggregation<T>& job, Block block, int64_t source, R factor,
                            int64_t edge) {
    const Integer<R> position = job.position[edge];
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      const auto won = load_winners<R, Block::kLanes>(job.winner[source] + block[v]) == position;
      this->value[v] += won ? factor * load<Block::kLanes>(job.x[source] + block[v]) : V{};
    }
  }
};

// The first of equal messages wins, and so does the first NaN. Min is the max of negated messages.
template <class T, class Block>
struct Max {
  using R = Real<T>;
  using V = Vector<R, Block::kLanes>;
  using Winners = Vector<Integer<R>, Block::kLanes>;
  static constexpr bool kPicksWinner = true;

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

  FRONTGI_INLINE void challenge(int v, V message, Winners id) {
    const auto wins = ~(message <= value[v]) & (value[v] == value[v]);
    value[v] = wins ? message : value[v];
    winner[v] = wins ? id : winner[v];
  }

  FRONTGI_INLINE void offer(const Aggregation<T>& job, Block block, int64_t source, R factor,
                            int64_t edge) {
    if (job.reduce == Reduce::kMin) factor = -factor;
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      challenge(v, factor * load<Block::kLanes>(job.x[source] + block[v]),
                splat<Winners>(Integer<R>(edge)));
    }
  }

  FRONTGI_INLINE void merge(Block block, Aggregated<R> partials, int64_t chunk) {
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      challenge(v, load<Block::kLanes>(partials.values[chunk] + block[v]),
                load_winners<R, Block::kLanes>(partials.winner[chunk] + block[v]));
    }
  }
};
