// What the programs of one-pass attention share: a thread's packet of one head, and the score.
#pragma once

#include "cuda/attention/one_pass.h"
#include "cuda/walk/walk.h"

namespace frontgi::gpu {

#include "programs/gate.h"

using HeadBlock = PacketBlock<float, kHeadPacket>;

// A head has a power of two of lanes, and the last ones may be idle. A program's width counts
// those.
struct HeadLayout {
  int32_t heads, channels, lane_bits;

  static HeadLayout of(int32_t heads, int32_t channels) {
    return {heads, channels, log2_of(lanes_for(channels / kHeadPacket))};
  }
  FRONTGI_HOST_DEVICE int32_t blocks() const { return heads << lane_bits; }
};

struct HeadLanes {
  int32_t head;
  bool is_live, is_first;
  HeadBlock block;  // an idle lane reads the first one's

  FRONTGI_INLINE HeadLanes(HeadLayout layout, int32_t index) : head(index >> layout.lane_bits) {
    const int32_t channel = (index - (head << layout.lane_bits)) * kHeadPacket;
    is_live = channel < layout.channels, is_first = channel == 0;
    block = {head * layout.channels + (is_live ? channel : 0)};
  }
};

template <class T>
struct AttentionWalk : Attention<T> {
  HeadLayout layout;
  int group_lanes;
  Matrix<const T> grad = {};
  const float* bias = nullptr;
  AttentionGradients<T> of = {};
  float* by_slot = nullptr;  // by head and slot

  FRONTGI_HOST_DEVICE int64_t width() const { return int64_t{layout.blocks()} * kHeadPacket; }
};

// Whether dropout keeps this slot and head.
FRONTGI_INLINE bool is_kept(const Heads& job, uint32_t slot, int32_t head) {
  return !job.kept || job.kept[uint64_t{slot} * job.heads + head];
}

FRONTGI_INLINE Normaliser& normaliser_of(const Heads& job, uint32_t target, int32_t head) {
  return job.normalisers[uint64_t{target} * job.heads + head];
}

FRONTGI_INLINE float weight_of(float score, float most, float inverse) {
  return std::exp(score - most) * inverse;
}

template <class T, Scoring Kind>
class Attending {
 public:
  using Job = AttentionWalk<T>;
  using Piece = HeadBlock::Piece<T>;
  using Values = float[kHeadPacket];

  FRONTGI_INLINE Attending(const Job& job, HeadBlock numbered)
      : job_(job),
        own_(job.layout, numbered.column / kHeadPacket),
        group_(group_mask(numbered.column / kHeadPacket, job.layout.blocks(), job.group_lanes)) {
    if constexpr (Kind == Scoring::kGated) vector_ = read(Matrix<const float>{job.vector}, 0);
  }

  FRONTGI_INLINE void skip(Edge) const {}

 protected:
  template <class E>
  FRONTGI_INLINE auto read(const Matrix<const E>& matrix, uint32_t row) const {
    return own_.block.read(matrix, row);
  }

  // The next row's is requested too, since nothing else would hide the wait for it.
  FRONTGI_INLINE Piece read_own(const Matrix<const T>& matrix, uint32_t row) const {
    if (row + 1 < matrix.rows) prefetch(address(matrix, row + 1, own_.block.column));
    return read(matrix, row);
  }

  template <class E>
  FRONTGI_INLINE void write(const Matrix<E>& matrix, uint32_t row, const Values& values) const {
    if (own_.is_live) own_.block.write(matrix, row, values);
  }

  // The sum of term(c) over the head's channels, in every lane.
  template <class Term>
  FRONTGI_INLINE float over_head(const Term& term) const {
    float sum = 0;
    HeadBlock::each([&](int c) { sum = term(c, sum); });
    return sum_in_group(own_.is_live ? sum : 0, job_.layout.lane_bits, group_);
  }

  FRONTGI_INLINE float dot(const Piece& left, const Piece& right) const {
    return over_head([&](int c, float sum) { return std::fma(left[c], right[c], sum); });
  }

  // `value` times the leaky ReLU's derivative at `input`.
  FRONTGI_INLINE float leak(float value, float input) const {
    return leaked(value, input, job_.slope);
  }

  // An edge's score. All walks use this function, since they must get the same bits.
  FRONTGI_INLINE float score(const Piece& query, const Piece& key) const {
    if constexpr (Kind == Scoring::kDot) return dot(query, key) * job_.scale;
    return over_head([&](int c, float sum) {
      const float input = query[c] + key[c];
      return std::fma(vector_[c], leak(input, input), sum);
    });
  }

  FRONTGI_INLINE float factor(bool kept) const { return kept ? job_.kept_scale : 0; }

  const Job& job_;
  const HeadLanes own_;
  const uint32_t group_;
  HeadBlock::Piece<float> vector_ = {};
};

// Runs one of the programs, with a group of lanes no smaller than a head.
template <class W, class T>
void walk_heads(const Gpu& gpu, AttentionWalk<T> job) {
  const GraphTasks tasks(gpu, job.graph);
  job.group_lanes =
      std::max(lanes_for(lanes_for_slices<W>(gpu, job, tasks.view())), 1 << job.layout.lane_bits);
  walk<W>(gpu, job, tasks.view(), Sink<T>{}, Lanes{job.group_lanes, job.group_lanes});
}

template <Scoring Kind>
struct Scored {
  static constexpr Scoring kKind = Kind;
};

#define FRONTGI_FOR_EACH_ATTENDED(X) X(float) X(BFloat16) X(Half)

}  // namespace frontgi::gpu
