// The edge programs of a Softmax, whose columns are the heads. Each direction is two walks: one
// reduces each row, and the other writes each slot.

// The base of these programs, which computes the scores. A block is one vector.
template <class Block, class R>
class Scoring {
 public:
  using Job = Softmax<R>;
  using V = typename Block::Value;
  static_assert(Block::kVectors == 1);

  struct Fetched {
    V source_term, score;
    Edge edge;
  };

  FRONTGI_HOST_DEVICE Scoring(const Job& job, Block block) : job_(job), block_(block) {}

  FRONTGI_INLINE void request(Edge edge) const {
    if (job_.source_term) block_.request(job_.source_term, edge.source);
  }
  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    return {read(job_.source_term, edge.source), read(job_.scores, edge.index), edge};
  }
  FRONTGI_INLINE void skip(Edge edge) const {
    if (job_.by_slot) write(job_.by_slot, edge.index, V{});
  }

 protected:
  FRONTGI_INLINE V input(V target_term, const Fetched& fetched) const {
    return (fetched.source_term + target_term + fetched.score) * job_.scale;
  }
  FRONTGI_INLINE V score(V target_term, const Fetched& fetched) const {
    const V before = input(target_term, fetched);
    return leaked(before, before, job_.slope);
  }

  // An absent matrix is zero.
  FRONTGI_INLINE V read(const Matrix<const R>& matrix, int64_t row) const {
    return matrix ? block_.read(matrix, row)[0] : V{};
  }
  FRONTGI_INLINE void write(const Matrix<R>& matrix, int64_t row, V value) const {
    block_.write(matrix, row, {value});
  }
  FRONTGI_INLINE Range second_half() const { return {job_.heads, 2 * job_.heads}; }

  const Job& job_;
  const Block block_;
};

// The online softmax: a running maximum, and the sum of the exponentials below it. A row's result
// is its maximum beside one over its sum, since their logarithm would round large scores away.
template <class Block, class R>
struct SoftmaxTotals : Scoring<Block, R> {
  using Base = Scoring<Block, R>;
  using Base::Base;
  using V = typename Block::Value;

  struct State {
    V target_term, most, sum;
  };

  FRONTGI_INLINE State begin(int64_t row) const {
    return {this->read(this->job_.target_term, row), splat<V>(std::numeric_limits<R>::lowest()),
            V{}};
  }
  FRONTGI_INLINE void offer(State& state, const typename Base::Fetched& fetched) const {
    merge(state, {V{}, this->score(state.target_term, fetched), splat<V>(R{1})});
  }

  // Whichever has the lower maximum is scaled down, so one exponential serves.
  FRONTGI_INLINE void merge(State& state, const State& later) const {
    const V rise = later.most - state.most, ratio = exponential(rise > 0 ? -rise : rise);
    state.sum = rise > 0 ? multiply_add(state.sum, ratio, later.sum)
                         : multiply_add(later.sum, ratio, state.sum);
    state.most = rise > 0 ? later.most : state.most;
  }

  FRONTGI_INLINE void finish(State& state, Row, Sink<R> out, int64_t at) const {
    this->write(out.values, at, state.most);
    this->write(out.values.columns(this->second_half()), at, 1 / state.sum);
  }
};

template <class Block, class R>
struct SoftmaxWeights : Scoring<Block, R> {
  using Base = Scoring<Block, R>;
  using Base::Base;
  using V = typename Block::Value;

  struct State {
    V target_term, most, inverse;
  };

  FRONTGI_INLINE State begin(int64_t row) const {
    const Softmax<R>& job = this->job_;
    return {this->read(job.target_term, row), this->read(job.by_row, row),
            this->read(job.by_row.columns(this->second_half()), row)};
  }
  FRONTGI_INLINE void offer(State& state, const typename Base::Fetched& fetched) const {
    const V below = this->score(state.target_term, fetched) - state.most;
    this->write(this->job_.by_slot, fetched.edge.index, exponential(below) * state.inverse);
  }
  FRONTGI_INLINE void merge(State&, const State&) const {}
  FRONTGI_INLINE void finish(State&, Row, Sink<R>, int64_t) const {}
};

// The mean of a row's gradients, under its weights.
template <class Block, class R>
struct MeanGradient : Scoring<Block, R> {
  using Scoring<Block, R>::Scoring;
  using V = typename Block::Value;

  struct State {
    V sum;
  };
  struct Fetched {
    V weight, grad;
  };

  FRONTGI_INLINE State begin(int64_t) const { return {V{}}; }
  FRONTGI_INLINE void request(Edge) const {}
  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    return {this->read(this->job_.weights, edge.index), this->read(this->job_.grad, edge.index)};
  }
  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    state.sum = multiply_add(fetched.weight, fetched.grad, state.sum);
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const { state.sum += later.sum; }
  FRONTGI_INLINE void finish(State& state, Row, Sink<R> out, int64_t at) const {
    this->write(out.values, at, state.sum);
  }
};

// Each score's gradient, and their sum, which is that of the target's term.
template <class Block, class R>
struct ScoreGradients : Scoring<Block, R> {
  using Base = Scoring<Block, R>;
  using Base::Base;
  using V = typename Block::Value;

  struct State {
    V target_term, mean, sum;
  };

  FRONTGI_INLINE State begin(int64_t row) const {
    return {this->read(this->job_.target_term, row), this->read(this->job_.by_row, row), V{}};
  }
  FRONTGI_INLINE void offer(State& state, const typename Base::Fetched& fetched) const {
    const Softmax<R>& job = this->job_;
    const int64_t slot = fetched.edge.index;
    const V inner = this->read(job.weights, slot) * (this->read(job.grad, slot) - state.mean);
    const V grad = leaked(inner, this->input(state.target_term, fetched), job.slope) * job.scale;
    this->write(job.by_slot, slot, grad);
    state.sum += grad;
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const { state.sum += later.sum; }
  FRONTGI_INLINE void finish(State& state, Row, Sink<R> out, int64_t at) const {
    this->write(out.values, at, state.sum);
  }
};
