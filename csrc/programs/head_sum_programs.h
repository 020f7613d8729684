// The edge programs of HeadSum and GatedSum.

template <class Block, class T>
class SumByHead {
 public:
  using Job = HeadSum<T>;
  using V = typename Block::Value;

  struct State {
    V sum[Block::kVectors];
  };
  struct Fetched {
    typename Block::template Piece<T> row;
    typename Block::Heads::Piece weights;
    int64_t slot;
  };

  FRONTGI_INLINE SumByHead(const Job& job, Block block)
      : job_(job), block_(block), heads_(block, job.heads(), job.width() / job.heads()) {}

  FRONTGI_INLINE State begin(int64_t) const { return {}; }
  FRONTGI_INLINE void skip(Edge) const {}

  FRONTGI_INLINE void request(Edge edge) const {
    block_.request(job_.x, edge.source);
    if (job_.position) block_.request(job_.weights[job_.slot_of(edge)]);
  }

  template <class EdgeOrLoop>
  FRONTGI_INLINE Fetched fetch(EdgeOrLoop edge) const {
    const int64_t slot = job_.slot_of(edge);
    return {block_.read(job_.x, edge.source), heads_.read(job_.weights, slot), slot};
  }

  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    Block::each([&](int v) {
      state.sum[v] = multiply_add(fetched.weights[v], fetched.row[v], state.sum[v]);
    });
  }

  FRONTGI_INLINE void merge(State& state, const State& later) const {
    Block::each([&](int v) { state.sum[v] += later.sum[v]; });
  }

  FRONTGI_INLINE void finish(State& state, Row, Sink<T> out, int64_t at) const {
    if (job_.bias) {
      const auto bias = block_.read(Matrix<const Real<T>>{job_.bias}, 0);
      Block::each([&](int v) { state.sum[v] += bias[v]; });
    }
    block_.write(out.values, at, state.sum);
  }

 protected:
  const Job& job_;
  const Block block_;
  const typename Block::Heads heads_;
};

template <class Block, class T>
struct SumOfGates : SumByHead<Block, T> {
  using Base = SumByHead<Block, T>;
  using Job = GatedSum<T>;
  using V = typename Block::Value;

  struct State : Base::State {
    V own[Block::kVectors];
  };

  FRONTGI_INLINE SumOfGates(const Job& job, Block block) : Base(job, block) {}

  FRONTGI_INLINE State begin(int64_t row) const {
    State state = {};
    const auto own = this->block_.read(job().own, row);
    Block::each([&](int v) { state.own[v] = own[v]; });
    return state;
  }

  FRONTGI_INLINE void offer(State& state, const typename Base::Fetched& fetched) const {
    V input[Block::kVectors];
    Block::each([&](int v) { input[v] = state.own[v] + fetched.row[v]; });
    add_edge_term(this->block_, job().gate, fetched.slot, input);
    Block::each(
        [&](int v) { state.sum[v] += leaked(fetched.weights[v], input[v], job().gate.slope); });
  }

  FRONTGI_INLINE void finish(State& state, Row row, Sink<T> out, int64_t at) const {
    const auto attention = this->block_.read(Matrix<const Real<T>>{job().attention}, 0);
    Block::each([&](int v) {
      state.own[v] =
          state.sum[v] != 0 ? state.own[v] * state.sum[v] : V{};  // it may be an unread NaN
      state.sum[v] *= attention[v];
    });
    this->block_.write(out.values, at, state.sum);
    this->block_.write(job().products, row.index, state.own);
  }

 private:
  FRONTGI_INLINE const Job& job() const { return static_cast<const Job&>(this->job_); }
};
