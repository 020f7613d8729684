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
      sum = __builtin_convertvector(load_raw<Lanes>(winner + column), Vector<Integer<R>, Lanes>) ==
                    edge
                ? next
                : sum;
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
[[gnu::flatten]] void dot_edges(const EdgeDot<T>& given, Range edges) {
  const EdgeDot<T> job = given;
  for_each_edge(job.graph, edges, job.at_source, [&](int64_t row, Edge edge) {
    const RowPair<T, Routed> pair{job.at_target[row], job.at_source[edge.source],
                                  Routed ? job.winner[row] : nullptr,
                                  static_cast<int32_t>(edge.index)};
    job.out[edge.index] = job.skip_loops && edge.source == row ? 0 : pair.dot(job.at_source.width);
  });
}

template <class T>
void edge_dot(const EdgeDot<T>& job, Range edges) {
  job.winner ? dot_edges<T, true>(job, edges) : dot_edges<T, false>(job, edges);
}
