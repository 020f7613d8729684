// The edge programs of Messages.

#include "programs/activations.h"
#include "programs/gate.h"
#include "programs/reducers.h"

// The base of these programs, which makes a message.
template <class Block, class T>
class Messaging {
 public:
  using Job = Messages<T>;
  using R = Real<T>;
  using V = typename Block::Value;
  using Piece = typename Block::template Piece<T>;

  struct Operands {
    Piece edge;
    R scale;
    int32_t slot;
  };
  struct Fetched {
    Piece source;
    Operands operands;
  };
  struct Values {
    V value[Block::kVectors];
    Edge edge;

    FRONTGI_INLINE V operator[](int v) const { return value[v]; }
  };

  FRONTGI_HOST_DEVICE Messaging(const Job& job, Block block)
      : job_(job), block_(block), activator_{job.activation, job.alpha} {}

  FRONTGI_INLINE void skip(Edge) const {}
  FRONTGI_INLINE void request(Edge edge) const {
    block_.request(job_.x, edge.source);
    request_operands(edge);
  }
  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    return {block_.read(job_.x, edge.source), operands(edge)};
  }

 protected:
  FRONTGI_INLINE void request_operands(Edge edge) const {
    if (job_.edge) block_.request(job_.edge, job_.row_of(job_.slot_of(edge)));
  }
  FRONTGI_INLINE Operands operands(Edge edge) const {
    const int32_t slot = job_.slot_of(edge);
    return {job_.edge ? block_.read(job_.edge, job_.row_of(slot)) : Piece{},
            job_.scale ? job_.scale[slot] : 1, slot};
  }

  FRONTGI_INLINE void read_shift(V (&shift)[Block::kVectors], int64_t target) const {
    if (!job_.shift) return;
    const Piece row = block_.read(job_.shift, target);
    Block::each([&](int v) { shift[v] = row[v]; });
  }

  // From a block of x to the activation's input.
  FRONTGI_INLINE void combine(V (&z)[Block::kVectors], const Operands& operands) const {
    if (job_.edge && job_.multiplies) Block::each([&](int v) { z[v] *= operands.edge[v]; });
    if (job_.edge && !job_.multiplies) Block::each([&](int v) { z[v] += operands.edge[v]; });
    add_edge_term(block_, job_.projected, operands.slot, z);
  }

  FRONTGI_INLINE void make(Values& message, const Fetched& fetched) const {
    Block::each([&](int v) { message.value[v] = fetched.source[v]; });
    combine(message.value, fetched.operands);
    Block::each([&](int v) {
      message.value[v] = activator_.apply(message.value[v]) * fetched.operands.scale;
    });
    message.edge.index = fetched.operands.slot;
  }

  template <class E>
  FRONTGI_INLINE Matrix<E> part(Matrix<E> side_by_side, int index) const {
    return side_by_side.columns({index * job_.x.width, (index + 1) * job_.x.width});
  }

  const Job& job_;
  const Block block_;
  const Activator<V, R> activator_;
};

template <class Block, class T>
struct MessageSum : Messaging<Block, T> {
  using Base = Messaging<Block, T>;
  using Base::Base;
  using State = Total<Block>;

  FRONTGI_INLINE State begin(int64_t) const { return {}; }
  FRONTGI_INLINE void offer(State& state, const typename Base::Fetched& fetched) const {
    typename Base::Values message;
    this->make(message, fetched);
    Block::each([&](int v) { state.value[v] += message[v]; });
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const { state.merge(later); }
  FRONTGI_INLINE void finish(State& state, Row, Sink<T> out, int64_t at) const {
    this->block_.write(out.values, at, state.value);
  }
};

// All four in one pass. The least is the greatest of the negated messages.
template <class Block, class T>
struct MessageStatistics : Messaging<Block, T> {
  using Base = Messaging<Block, T>;
  using Base::Base;
  using R = Real<T>;
  using V = typename Block::Value;

  struct State {
    Total<Block> sum, squares;
    Greatest<Block, R> most, least;
    V shift[Block::kVectors];
  };

  FRONTGI_INLINE State begin(int64_t row) const {
    State state{{}, {}, Greatest<Block, R>::of_nothing(), Greatest<Block, R>::of_nothing(), {}};
    this->read_shift(state.shift, row);
    return state;
  }

  FRONTGI_INLINE void offer(State& state, const typename Base::Fetched& fetched) const {
    typename Base::Values message;
    this->make(message, fetched);
    Block::each([&](int v) {
      message.value[v] += state.shift[v];
      state.sum.value[v] += message[v];
      // Not fused, so that equal messages have no variance.
      state.squares.value[v] += message[v] * message[v];
    });
    state.most.offer(message, 1);
    state.least.offer(message, -1);
  }

  FRONTGI_INLINE void merge(State& state, const State& later) const {
    state.sum.merge(later.sum);
    state.squares.merge(later.squares);
    state.most.merge(later.most);
    state.least.merge(later.least);
  }

  FRONTGI_INLINE void finish(State& state, Row, Sink<R> out, int64_t at) const {
    const bool is_empty = state.most.first == kNoWinner;
    Block::each([&](int v) {
      state.most.value[v] = is_empty ? V{} : state.most.value[v];
      state.least.value[v] = is_empty ? V{} : -state.least.value[v];
    });
    const Block block = this->block_;
    block.write(this->part(out.values, kSumOf), at, state.sum.value);
    block.write(this->part(out.values, kSumOfSquares), at, state.squares.value);
    block.write(this->part(out.values, kMaxOf), at, state.most.value);
    block.write(this->part(out.values, kMinOf), at, state.least.value);
    state.most.write_winners(block, this->part(out.winner, 0), at);
    state.least.write_winners(block, this->part(out.winner, 1), at);
  }
};

// Walks a source's edges, makes each message again, and sums what its gradient leaves for x.
template <class Block, class T>
struct MessageGradient : Messaging<Block, T> {
  using Base = Messaging<Block, T>;
  using Job = MessageGradients<T>;
  using V = typename Block::Value;

  struct State : Total<Block> {
    V own[Block::kVectors];
  };
  struct Fetched {
    typename Block::template Piece<Real<T>> grad;
    typename Base::Operands operands;
    int32_t target;
  };

  FRONTGI_INLINE MessageGradient(const Job& job, Block block) : Base(job, block) {}

  FRONTGI_INLINE State begin(int64_t row) const {
    State state = {};
    const auto own = this->block_.read(job().x, row);
    Block::each([&](int v) { state.own[v] = own[v]; });
    return state;
  }
  FRONTGI_INLINE void request(Edge edge) const {
    this->block_.request(job().grad, edge.source);
    this->request_operands(edge);
    if (!job().winner) return;
    if (job().shift) this->block_.request(job().shift, edge.source);
    for (int index = kSumOfSquares; index < kStatistics; ++index)
      this->block_.request(this->part(job().grad, index), edge.source);
    for (int index = 0; index < 2; ++index)
      this->block_.request(this->part(job().winner, index), edge.source);
  }
  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    return {this->block_.read(job().grad, edge.source), this->operands(edge),
            static_cast<int32_t>(edge.source)};
  }

  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    const typename Base::Operands& operands = fetched.operands;
    V z[Block::kVectors], grad[Block::kVectors];
    Block::each([&](int v) { z[v] = state.own[v], grad[v] = fetched.grad[v]; });
    this->combine(z, operands);
    if (job().winner) add_other_statistics(grad, z, fetched);
    Block::each(
        [&](int v) { grad[v] = this->activator_.pull_back(grad[v] * operands.scale, z[v]); });

    const bool multiplies = job().edge && job().multiplies;
    Block::each([&](int v) {
      state.value[v] += multiplies ? grad[v] * operands.edge[v] : grad[v];
      grad[v] = multiplies ? grad[v] * state.own[v] : grad[v];
    });
    if (job().of_edge) this->block_.write(job().of_edge, job().row_of(operands.slot), grad);
  }

  FRONTGI_INLINE void merge(State& state, const State& later) const { state.merge(later); }
  FRONTGI_INLINE void finish(State& state, Row, Sink<T> out, int64_t at) const {
    this->block_.write(out.values, at, state.value);
  }

 private:
  FRONTGI_INLINE const Job& job() const { return static_cast<const Job&>(this->job_); }

  FRONTGI_INLINE void add_other_statistics(V (&grad)[Block::kVectors],
                                           const V (&z)[Block::kVectors],
                                           const Fetched& fetched) const {
    const auto read = [&](auto matrix, int index) {
      return this->block_.read(this->part(matrix, index), fetched.target);
    };
    const auto of_squares = read(job().grad, kSumOfSquares), of_max = read(job().grad, kMaxOf),
               of_min = read(job().grad, kMinOf);
    const auto max_winner = read(job().winner, 0), min_winner = read(job().winner, 1);
    const auto slot = Block::index(fetched.operands.slot);
    V shift[Block::kVectors] = {};
    this->read_shift(shift, fetched.target);
    Block::each([&](int v) {
      // An infinite message must not spoil the gradient of a max by way of an unused variance.
      const V twice = 2 * (fetched.operands.scale * this->activator_.apply(z[v]) + shift[v]);
      grad[v] += of_squares[v] != 0 ? of_squares[v] * twice : V{};
      grad[v] += max_winner[v] == slot ? of_max[v] : V{};
      grad[v] += min_winner[v] == slot ? of_min[v] : V{};
    });
  }
};
