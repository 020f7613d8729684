// One dot product per edge.

template <class T, bool Routed>
struct RowPair {
  using R = Real<T>;
  const T* at_target;
  const T* at_source;
  const int32_t* winner;
  Integer<R> edge;

  template <int Lanes>
  FRONTGI_INLINE void add(int64_t column, Vector<R, Lanes>& sum) const {
    const auto next =
        multiply_add(load<Lanes>(at_target + column), load<Lanes>(at_source + column), sum);
    if constexpr (Routed) {
      sum = load_winners<R, Lanes>(winner + column) == edge ? next : sum;
    } else {
      sum = next;
    }
  }

  FRONTGI_INLINE R dot(int64_t width) const {
    constexpr int kStep = kLanes<R>;
    Vector<R> even = {}, odd = {};
    Vector<R, 1> tail = {};
    int64_t column = 0;
    for (; column + 2 * kStep <= width; column += 2 * kStep) {
      add<kStep>(column, even);
      add<kStep>(column + kStep, odd);
    }
    for (; column + kStep <= width; column += kStep) add<kStep>(column, even);
    for (; column < width; ++column) add<1>(column, tail);
    return sum_lanes<kStep, R>(even + odd) + tail[0];
  }
};

template <class T, bool Routed>
void dot_edges(const EdgeDot<T>& job, Range edges) {
  const Csr graph = job.graph;
  const int64_t width = job.at_source.width;
  const int64_t distance = prefetch_distance(width * sizeof(T));
  // The hardware prefetcher takes over once it has seen the start of a row.
  const int64_t prefetched = std::min<int64_t>(width, 4 * kCacheLine / sizeof(T));
  for (int64_t edge = edges.begin, row = graph.row_of(edge); edge < edges.end; ++row) {
    const int64_t end = std::min<int64_t>(graph.rowptr[row + 1], edges.end);
    for (; edge < end; ++edge) {
      const T* const ahead = job.at_source[graph.col[std::min(edge + distance, graph.edges - 1)]];
      for (int64_t column = 0; column < prefetched; column += kCacheLine / sizeof(T)) {
        __builtin_prefetch(ahead + column);
      }
      const int64_t source = graph.col[edge];
      const RowPair<T, Routed> pair{job.at_target[row], job.at_source[source],
                                    Routed ? job.winner[row] : nullptr, static_cast<int32_t>(edge)};
      job.out[edge] = job.skip_loops && source == row ? 0 : pair.dot(width);
    }
  }
}

template <class T>
void edge_dot(const EdgeDot<T>& job, Range edges) {
  job.winner ? dot_edges<T, true>(job, edges) : dot_edges<T, false>(job, edges);
}
