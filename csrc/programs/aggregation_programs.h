// The edge programs of an Aggregation.

#include "programs/reducers.h"

// What a kernel knows of an edge's factor when it is compiled. Knowing saves registers and a
// branch.
enum Presence { kAbsent, kOptional, kPresent };

// What a kernel may have to do at a row's end. The terms are the target's scale, the root, the bias
// and the ReLU.
enum RowEnd { kBare, kTermsAndMean, kTermsAndLoop, kAnything };

template <Presence Scale, Presence Weight, RowEnd End = kAnything>
struct Factors {
  static constexpr bool kScaled = Scale != kAbsent, kWeighted = Weight != kAbsent;
  static constexpr bool kHasTerms = End != kBare, kHasLoops = End >= kTermsAndLoop,
                        kHasMean = End == kTermsAndMean || End == kAnything;

  FRONTGI_INLINE static bool has_scale(const void* scales) {
    return Scale == kPresent || (Scale == kOptional && scales);
  }
  FRONTGI_INLINE static bool has_weight(const void* weights) {
    return Weight == kPresent || (Weight == kOptional && weights);
  }
};

// The base of these programs: it makes the messages, and does all that follows the reduction.
template <class Block, class T, class Has>
class Aggregating {
 public:
  using Job = Aggregation<T>;
  using R = Real<T>;
  using V = typename Block::Value;
  static constexpr bool kHasLoops = Has::kHasLoops;

  // g++ compiles an inherited constructor for the baseline, and could not be made to inline this.
  FRONTGI_HOST_DEVICE Aggregating(const Job& job, Block block) : job_(job), block_(block) {}

  FRONTGI_INLINE void request(Edge edge) const {
    block_.request(job_.x, edge.source);
    if (Has::has_scale(job_.source_scale)) block_.request(job_.source_scale + edge.source);
  }
  FRONTGI_INLINE auto fetch(Edge edge) const {
    return message<Has::kWeighted>(
        edge, Has::has_weight(job_.edge_weight) ? job_.edge_weight[edge.index] : 1);
  }
  FRONTGI_INLINE auto fetch(Loop loop) const {
    const R weight = job_.loop_weight[loop.source];
    loop.index = static_cast<decltype(loop.index)>(kLoopWinner);
    return message<true>(loop, weight);
  }
  FRONTGI_INLINE void skip(Edge) const {}

 protected:
  FRONTGI_INLINE R target_scale(Row row) const {
    if (!Has::kHasTerms) return 1;
    const R scale = job_.target_scale ? job_.target_scale[row.index] : 1;
    return Has::kHasMean && job_.reduce == Reduce::kMean ? scale / message_count(row) : scale;
  }

  // Adds the root and the bias, activates, and writes.
  template <class Out>
  FRONTGI_INLINE void complete(V (&value)[Block::kVectors], Row row, Sink<Out> out,
                               int64_t at) const {
    if (Has::kHasTerms && job_.root_scale) {
      const V factor = splat<V>(*job_.root_scale[row.index]);
      const auto root = block_.read(job_.root, row.index);
      Block::each([&](int v) { value[v] = multiply_add(factor, root[v], value[v]); });
    }
    if (Has::kHasTerms && job_.bias) {
      const auto bias = block_.read(Matrix<const R>{job_.bias}, 0);
      Block::each([&](int v) { value[v] += bias[v]; });
    }
    if (Has::kHasTerms && job_.relu) Block::each([&](int v) { value[v] = relu(value[v]); });
    block_.write(out.values, at, value);
  }

  const Job& job_;
  const Block block_;

 private:
  template <bool Weighted>
  FRONTGI_INLINE Message<Block, T, Has::kScaled, Weighted> message(Edge edge, R weight) const {
    const R scale = Has::has_scale(job_.source_scale) ? job_.source_scale[edge.source] : 1;
    return {block_.read(job_.x, edge.source), scale, weight, edge};
  }

  // A mean's divisor, which is at least one.
  FRONTGI_INLINE int32_t message_count(Row row) const {
    if (!kHasLoops || !job_.loop_weight) return row.edges.size() > 0 ? row.edges.size() : 1;
    int32_t count = 1;
    FRONTGI_ROLLED
    for (int32_t edge = row.edges.begin; edge < row.edges.end; ++edge)
      count += job_.graph.col[edge] != row.index;
    return count;
  }
};

// Sum and mean.
template <class Block, class T, class Has>
struct Sum : Aggregating<Block, T, Has> {
  using Aggregating<Block, T, Has>::Aggregating;
  using State = Total<Block>;

  FRONTGI_INLINE State begin(int64_t) const { return {}; }

  template <class M>
  FRONTGI_INLINE void offer(State& state, const M& message) const {
    state.offer(message);
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const { state.merge(later); }

  template <class Out>
  FRONTGI_INLINE void finish(State& state, Row row, Sink<Out> out, int64_t at) const {
    const Real<T> scale = this->target_scale(row);
    Block::each([&](int v) { state.value[v] *= scale; });
    this->complete(state.value, row, out, at);
  }
};

// Min is the max of negated messages.
template <class Block, class T, class Has>
struct Extreme : Aggregating<Block, T, Has> {
  using Aggregating<Block, T, Has>::Aggregating;
  using State = Greatest<Block, Real<T>>;

  FRONTGI_INLINE State begin(int64_t) const { return State::of_nothing(); }

  template <class M>
  FRONTGI_INLINE void offer(State& state, const M& message) const {
    state.offer(message, with_sign(message.weight));
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const { state.merge(later); }

  template <class Out>
  FRONTGI_INLINE void finish(State& state, Row row, Sink<Out> out, int64_t at) const {
    using V = typename Block::Value;
    const Real<T> scale = with_sign(this->target_scale(row));
    const bool is_empty = state.first == kNoWinner;
    Block::each([&](int v) { state.value[v] = is_empty ? V{} : state.value[v] * scale; });
    this->complete(state.value, row, out, at);
    if (out.winner) state.write_winners(this->block_, out.winner, at);
  }

 private:
  FRONTGI_INLINE Real<T> with_sign(Real<T> factor) const {
    return this->job_.reduce == Reduce::kMin ? -factor : factor;
  }
};

// The gradient of max or min, which passes only over winning edges. Its job has no loops.
template <class Block, class T, class Has>
struct Routed : Sum<Block, T, Has> {
  using Sum<Block, T, Has>::Sum;

  template <class M>
  FRONTGI_INLINE void offer(Total<Block>& state, const M& message) const {
    using V = typename Block::Value;
    const auto position = Block::index(this->job_.position[message.edge.index]);
    const auto winner = this->block_.read(this->job_.winner, message.edge.source);
    Block::each([&](int v) {
      state.value[v] += winner[v] == position ? message.weight * message[v] : V{};
    });
  }
};

// Subtracting before summing keeps the precision of points that are far from the origin.
template <class Block, class T, class Has>
struct Difference : Sum<Block, T, Has> {
  using Sum<Block, T, Has>::Sum;
  using V = typename Block::Value;

  struct State : Total<Block> {
    V root[Block::kVectors];
  };

  FRONTGI_INLINE State begin(int64_t row) const {
    State state = {};
    const auto root = this->block_.read(this->job_.root, row);
    Block::each([&](int v) { state.root[v] = root[v]; });
    return state;
  }

  template <class M>
  FRONTGI_INLINE void offer(State& state, const M& message) const {
    Block::each([&](int v) {
      state.value[v] =
          multiply_add(splat<V>(message.weight), state.root[v] - message[v], state.value[v]);
    });
  }
};
