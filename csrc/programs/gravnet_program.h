// The edge program of MeanAndMax. It is included after reducers.h.

template <class Block, class T>
class MeanBesideMax {
 public:
  using Job = MeanAndMax<T>;
  using R = Real<T>;
  using V = typename Block::Value;
  using Fetched = Message<Block, T, false, true>;

  struct State {
    Total<Block> total;
    Greatest<Block, R> greatest;
    int32_t count;
  };

  FRONTGI_INLINE MeanBesideMax(const Job& job, Block block) : job_(job), block_(block) {}

  FRONTGI_INLINE State begin(int64_t) const { return {{}, Greatest<Block, R>::of_nothing(), 0}; }
  FRONTGI_INLINE void request(Edge edge) const { block_.request(job_.h, edge.source); }
  FRONTGI_INLINE void skip(Edge) const {}

  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    if (edge.source == job_.h.rows) return {{}, 1, 0, edge};
    return {block_.read(job_.h, edge.source), 1, job_.weight[edge.index], edge};
  }

  FRONTGI_INLINE void offer(State& state, const Fetched& message) const {
    if (message.edge.source == job_.h.rows) return;
    state.total.offer(message);
    state.greatest.offer(message, message.weight);
    ++state.count;
  }

  FRONTGI_INLINE void merge(State& state, const State& later) const {
    state.total.merge(later.total);
    state.greatest.merge(later.greatest);
    state.count += later.count;
  }

  FRONTGI_INLINE void finish(State& state, Row, Sink<T> out, int64_t at) const {
    const R count = state.count > 0 ? state.count : 1;
    Block::each([&](int v) {
      state.total.value[v] /= count;
      state.greatest.value[v] = state.count > 0 ? state.greatest.value[v] : V{};
    });
    block_.write(out.values, at, state.total.value);
    block_.write(out.values.columns({job_.h.width, 2 * job_.h.width}), at, state.greatest.value);
    state.greatest.write_winners(block_, out.winner, at);
  }

 private:
  const Job& job_;
  const Block block_;
};
