// Backward. With w as an edge's weight and p as its gradient, the score's gradient is w (p - mean),
// where the mean of p is under the target's weights. A walk that cannot know the mean yet keeps the
// sums of the two terms apart, and joins them at its end. Both are rounded alike, with no fused
// multiply-add between them, so that they cancel exactly where one edge has all the weight.

#include "cuda/attention/head_lanes.h"

namespace frontgi::gpu {
namespace {

template <int Count>
FRONTGI_INLINE void add(float (&sums)[Count], const float (&later)[Count]) {
  FRONTGI_UNROLL
  for (int c = 0; c < Count; ++c) sums[c] += later[c];
}

// Of a gated or a dot score: the means, and the gradient of the queries.
template <class Block, class T, class How>
struct ByTarget : Attending<T, How::kKind> {
  using Base = Attending<T, How::kKind>;
  using Base::Base, Base::job_, Base::own_;
  using Piece = typename Base::Piece;
  static constexpr bool kIsDot = How::kKind == Scoring::kDot;

  struct State {
    float mean, pulled[kHeadPacket], plain[kHeadPacket];
    float most, inverse;
    Piece query, grad;
  };
  struct Fetched {
    Piece key, value;
    bool kept;
  };

  FRONTGI_INLINE State begin(uint32_t row) const {
    const Normaliser& softmax = normaliser_of(job_, row, own_.head);
    return {0,
            {},
            {},
            softmax.most,
            softmax.inverse,
            this->read_own(job_.query, row),
            this->read_own(job_.grad, row)};
  }
  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    const Piece key = this->read(job_.key, edge.source);
    return {key, kIsDot ? this->read(job_.value, edge.source) : key,
            is_kept(job_, edge.index, own_.head)};
  }
  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    const float weight =
        weight_of(this->score(state.query, fetched.key), state.most, state.inverse);
    const float pulled = weight * this->factor(fetched.kept) * this->dot(state.grad, fetched.value);
    state.mean += pulled;
    Block::each([&](int c) {
      const float slope = kIsDot ? fetched.key[c] : this->leak(1, state.query[c] + fetched.key[c]);
      state.pulled[c] = std::fma(pulled, slope, state.pulled[c]);
      state.plain[c] = std::fma(weight, slope, state.plain[c]);
    });
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const {
    state.mean += later.mean;
    add(state.pulled, later.pulled), add(state.plain, later.plain);
  }
  FRONTGI_INLINE void finish(State& state, Row row, Sink<T>, uint32_t) const {
    Block::each([&](int c) {
      state.pulled[c] = (state.pulled[c] - state.mean * state.plain[c]) *
                        (kIsDot ? job_.scale : this->vector_[c]);
    });
    this->write(job_.of.query, row.index, state.pulled);
    if (own_.is_first) normaliser_of(job_, row.index, own_.head).mean = state.mean;
  }
};

// On the transpose: the gradients of the keys and values. A gated score has the vector's products
// in place of the second. An additive one has no means yet, and leaves w p for the walks below.
template <class Block, class T, class How>
struct BySource : Attending<T, How::kKind> {
  using Base = Attending<T, How::kKind>;
  using Base::Base, Base::job_, Base::own_;
  using Piece = typename Base::Piece;
  static constexpr Scoring kKind = How::kKind;

  struct State {
    float of_key[kHeadPacket], second[kKind == Scoring::kAdditive ? 1 : kHeadPacket];
    Piece key, value;
    float term;
  };
  struct Fetched {
    Piece query, grad;
    Normaliser softmax;
    uint32_t slot;
    bool kept;
  };

  FRONTGI_INLINE State begin(uint32_t row) const {
    State state = {};
    state.key = this->read_own(job_.key, row);
    if (kKind == Scoring::kDot) state.value = this->read_own(job_.value, row);
    if (kKind == Scoring::kAdditive) state.term = *address(job_.source_terms, row, own_.head);
    return state;
  }

  template <class EdgeOrLoop>
  FRONTGI_INLINE Fetched fetch(EdgeOrLoop edge) const {
    const uint32_t slot = kKind == Scoring::kAdditive || job_.kept ? job_.slot_of(edge) : 0;
    return {kKind == Scoring::kAdditive ? Piece{} : this->read(job_.query, edge.source),
            this->read(job_.grad, edge.source), normaliser_of(job_, edge.source, own_.head), slot,
            is_kept(job_, slot, own_.head)};
  }

  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    const Normaliser& softmax = fetched.softmax;
    const float input = state.term + softmax.term;
    const float score = kKind == Scoring::kAdditive ? this->leak(input, input)
                                                    : this->score(fetched.query, state.key);
    const float weight = weight_of(score, softmax.most, softmax.inverse),
                used = weight * this->factor(fetched.kept);
    const float pulled =
        used * this->dot(fetched.grad, kKind == Scoring::kDot ? state.value : state.key);
    const float of_score = std::fma(-weight, softmax.mean, pulled);
    Block::each([&](int c) {
      if constexpr (kKind == Scoring::kDot) {
        state.of_key[c] = std::fma(of_score * job_.scale, fetched.query[c], state.of_key[c]);
        state.second[c] = std::fma(used, fetched.grad[c], state.second[c]);
      } else {
        state.of_key[c] = std::fma(used, fetched.grad[c], state.of_key[c]);
      }
      if constexpr (kKind == Scoring::kGated) {
        const float sum = fetched.query[c] + state.key[c], of_sum = this->leak(of_score, sum);
        state.of_key[c] = std::fma(of_sum, this->vector_[c], state.of_key[c]);
        state.second[c] = std::fma(of_sum, sum, state.second[c]);
      }
    });
    if constexpr (kKind == Scoring::kAdditive) {
      state.second[0] += this->leak(pulled, input);
      if (own_.is_first) job_.by_slot[own_.head * job_.count() + fetched.slot] = pulled;
    }
  }

  FRONTGI_INLINE void merge(State& state, const State& later) const {
    add(state.of_key, later.of_key), add(state.second, later.second);
  }

  FRONTGI_INLINE void finish(State& state, Row row, Sink<T>, uint32_t) const {
    this->write(job_.of.key, row.index, state.of_key);
    if constexpr (kKind == Scoring::kDot) {
      this->write(job_.of.value, row.index, state.second);
    } else if constexpr (kKind == Scoring::kGated) {
      this->write(job_.of.products, row.index, state.second);
    } else if (own_.is_first) {
      job_.of.source_terms[row.index][own_.head] = state.second[0];
    }
  }
};

// The rest of an additive score's gradient is a number for each edge and head, so a lane takes a
// head.
struct TermWalk : Heads {
  const float* by_slot;

  FRONTGI_HOST_DEVICE int64_t width() const { return heads; }
};

template <class Block>
struct OverTerms {
  using Job = TermWalk;

  FRONTGI_INLINE OverTerms(const Job& job, Block block) : job(job), head(block.column) {}
  FRONTGI_INLINE void skip(Edge) const {}

  // The weight, times the leaky ReLU's derivative.
  FRONTGI_INLINE float leaked_weight(float input, const Normaliser& softmax) const {
    const float score = leaked(input, input, job.slope);
    return leaked(weight_of(score, softmax.most, softmax.inverse), input, job.slope);
  }

  const Job& job;
  const int32_t head;
};

// The means, and the gradient of the targets' terms.
template <class Block, class R>
struct TargetTerms : OverTerms<Block> {
  using Base = OverTerms<Block>;
  using Base::Base, Base::job, Base::head;

  struct State {
    Normaliser softmax;
    float pulled, plain;
  };
  struct Fetched {
    float term, pulled;
  };

  FRONTGI_INLINE State begin(uint32_t row) const {
    State state{normaliser_of(job, row, head), 0, 0};
    state.softmax.mean = 0;
    return state;
  }
  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    return {*address(job.source_terms, edge.source, head),
            job.by_slot[head * job.count() + edge.index]};
  }
  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    const float input = fetched.term + state.softmax.term;
    state.softmax.mean += fetched.pulled;
    state.pulled += leaked(fetched.pulled, input, job.slope);
    state.plain += this->leaked_weight(input, state.softmax);
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const {
    state.softmax.mean += later.softmax.mean;
    state.pulled += later.pulled, state.plain += later.plain;
  }
  FRONTGI_INLINE void finish(State& state, Row row, Sink<R> out, uint32_t) const {
    normaliser_of(job, row.index, head).mean = state.softmax.mean;
    out.values[row.index][head] = state.pulled - state.softmax.mean * state.plain;
  }
};

// On the transpose: takes the means' part from the gradient of the sources' terms.
template <class Block, class R>
struct SourceTerms : OverTerms<Block> {
  using Base = OverTerms<Block>;
  using Base::Base, Base::job, Base::head;

  struct State {
    float term, sum;
  };

  FRONTGI_INLINE State begin(uint32_t row) const {
    return {*address(job.source_terms, row, head), 0};
  }
  FRONTGI_INLINE Normaliser fetch(Edge edge) const { return normaliser_of(job, edge.source, head); }
  FRONTGI_INLINE void offer(State& state, const Normaliser& softmax) const {
    state.sum += this->leaked_weight(state.term + softmax.term, softmax) * softmax.mean;
  }
  FRONTGI_INLINE void merge(State& state, const State& later) const { state.sum += later.sum; }
  FRONTGI_INLINE void finish(State& state, Row row, Sink<R> out, uint32_t) const {
    out.values[row.index][head] -= state.sum;
  }
};

template <template <class...> class Program, class T, Scoring Kind>
using Pulled = Walked<Program, kHeadPacket, T, Scored<Kind>>;

template <class Job>
Job on(const Slots& slots, Job job) {
  static_cast<Slots&>(job) = slots;
  return job;
}

}  // namespace

// These gather two rows for each edge, or a row and a normaliser.
template <class T, class How>
inline constexpr int kEdgesInFlight<Walked<BySource, kHeadPacket, T, How>> = 2;
template <class T>
inline constexpr int kEdgesInFlight<Pulled<ByTarget, T, Scoring::kDot>> = 2;
template <class T, class How>
inline constexpr int kResidentBlocks<Walked<ByTarget, kHeadPacket, T, How>> = 5;
template <class T, class How>
inline constexpr int kResidentBlocks<Walked<BySource, kHeadPacket, T, How>> =
    How::kKind == Scoring::kAdditive ? 7 : 5;

template <class T>
void attend_backward(const Gpu& gpu, const Attention<T>& attention, const Slots& transpose,
                     Matrix<const T> grad, const AttentionGradients<T>& of) {
  AttentionWalk<T> job{
      attention, HeadLayout::of(attention.heads, attention.channels), 0, grad, nullptr, of};
  if (job.scoring == Scoring::kDot) {
    walk_heads<Pulled<ByTarget, T, Scoring::kDot>>(gpu, job);
    walk_heads<Pulled<BySource, T, Scoring::kDot>>(gpu, on(transpose, job));
  } else if (job.scoring == Scoring::kGated) {
    walk_heads<Pulled<ByTarget, T, Scoring::kGated>>(gpu, job);
    walk_heads<Pulled<BySource, T, Scoring::kGated>>(gpu, on(transpose, job));
  } else {
    const DeviceBuffer<float> by_slot(gpu, job.count() * job.heads);
    job.by_slot = by_slot.data();
    walk_heads<Pulled<BySource, T, Scoring::kAdditive>>(gpu, on(transpose, job));
    const TermWalk terms{attention, by_slot.data()};
    walk<Walked<TargetTerms, 1, float>>(gpu, terms, Sink<float>{of.target_terms});
    walk<Walked<SourceTerms, 1, float>>(gpu, on(transpose, terms), Sink<float>{of.source_terms});
  }
}

#define FRONTGI_INSTANTIATE(T)                                                                  \
  template void attend_backward(const Gpu&, const Attention<T>&, const Slots&, Matrix<const T>, \
                                const AttentionGradients<T>&);
FRONTGI_FOR_EACH_ATTENDED(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
