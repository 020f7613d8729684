// Forward: the scores, an online softmax and the weighted sum, in one walk.

#include "cuda/attention/head_lanes.h"

namespace frontgi::gpu {
namespace {

template <class Block, class T, class How>
struct Attend : Attending<T, How::kKind> {
  using Base = Attending<T, How::kKind>;
  using Base::Base, Base::job_, Base::own_;
  static constexpr bool kIsAdditive = How::kKind == Scoring::kAdditive,
                        kHasValues = How::kKind == Scoring::kDot;

  // The sums are of exponentials below `most`.
  struct Sums {
    float most, total, sum[kHeadPacket];
  };
  struct State : Sums {
    typename Base::Piece query;
    float term;
  };
  struct Fetched {
    typename Base::Piece key, value;
    float term;
    bool kept;
  };

  FRONTGI_INLINE State begin(uint32_t row) const {
    State state = {};
    state.most = std::numeric_limits<float>::lowest();
    if (!kIsAdditive) state.query = this->read_own(job_.query, row);
    if (kIsAdditive && job_.target_terms) state.term = *address(job_.target_terms, row, own_.head);
    return state;
  }

  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    Fetched fetched = {};
    fetched.key = this->read(job_.key, edge.source);
    fetched.value = kHasValues ? this->read(job_.value, edge.source) : fetched.key;
    if (kIsAdditive) fetched.term = *address(job_.source_terms, edge.source, own_.head);
    fetched.kept = is_kept(job_, edge.index, own_.head);
    return fetched;
  }

  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    const float input = fetched.term + state.term;
    const float score =
        kIsAdditive ? this->leak(input, input) : this->score(state.query, fetched.key);
    // An infinite score gives NaN, as it does in the peers.
    const Shares shares = rise_to(state, score);
    const float share = score == kInfinity<float> ? score - score : shares.later;
    const float weight = share * this->factor(fetched.kept);
    state.total = std::fma(state.total, shares.earlier, share);
    Block::each([&](int c) {
      state.sum[c] = std::fma(state.sum[c], shares.earlier, weight * fetched.value[c]);
    });
  }

  FRONTGI_INLINE void merge(State& state, const State& later) const {
    const Shares shares = rise_to(state, later.most);
    state.total = std::fma(state.total, shares.earlier, later.total * shares.later);
    Block::each([&](int c) {
      state.sum[c] = std::fma(state.sum[c], shares.earlier, later.sum[c] * shares.later);
    });
  }

  FRONTGI_INLINE void finish(State& state, Row row, Sink<T>, uint32_t) const {
    const float inverse = row.edges.size() > 0 || row.index < job_.loops() ? 1 / state.total : 0;
    Block::each([&](int c) { state.sum[c] *= inverse; });
    if (job_.bias) {
      const auto bias = this->read(Matrix<const float>{job_.bias}, 0);
      Block::each([&](int c) { state.sum[c] += bias[c]; });
    }
    this->write(job_.of.value, row.index, state.sum);
    if (own_.is_first)
      normaliser_of(job_, row.index, own_.head) = {state.term, state.most, inverse, 0};
  }

 private:
  struct Shares {
    float earlier, later;
  };

  // Whichever has the lower maximum is scaled down, so one exponential serves.
  FRONTGI_INLINE static Shares rise_to(Sums& sums, float most) {
    const float rise = most - sums.most, ratio = std::exp(-std::fabs(rise));
    sums.most = rise > 0 ? most : sums.most;
    return rise > 0 ? Shares{ratio, 1} : Shares{1, ratio};
  }
};

template <class T, Scoring Kind>
using Attended = Walked<Attend, kHeadPacket, T, Scored<Kind>>;

// A thread for each row and block of the layout.
template <class T>
struct NodeThread {
  int64_t row;
  bool has_row;
  HeadLanes own;

  __device__ NodeThread(const NodeTerms<T>& job, HeadLayout layout)
      : row(thread_index() / layout.blocks()),
        has_row(row < job.x.rows),
        own(layout, thread_index() - row * layout.blocks()) {}
};

template <class T>
__global__ void dot_by_head(const __grid_constant__ NodeTerms<const T> job, HeadLayout layout) {
  const NodeThread at(job, layout);
  const auto x = at.own.block.read(job.x, at.has_row ? at.row : 0);
  FRONTGI_UNROLL
  for (int side = 0; side < 2; ++side) {
    if (!job.terms[side]) break;
    const auto vector = at.own.block.read(Matrix<const float>{job.vectors[side]}, 0);
    float sum = 0;
    HeadBlock::each([&](int c) { sum = std::fma(x[c], vector[c], sum); });
    sum = sum_lanes(at.own.is_live ? sum : 0, 1 << layout.lane_bits);
    if (at.own.is_first && at.row < job.terms[side].rows)
      job.terms[side][at.row][at.own.head] = sum;
  }
}

template <class T>
__global__ void spread_by_head(const __grid_constant__ NodeTerms<T> job, HeadLayout layout,
                               bool adds) {
  const NodeThread at(job, layout);
  if (!at.has_row || !at.own.is_live) return;
  const auto before = adds ? at.own.block.read(job.x.read_only(), at.row) : HeadBlock::Piece<T>{};
  float sums[kHeadPacket];
  HeadBlock::each([&](int c) { sums[c] = before[c]; });
  FRONTGI_UNROLL
  for (int side = 0; side < 2; ++side) {
    if (at.row >= job.terms[side].rows) break;
    const auto vector = at.own.block.read(Matrix<const float>{job.vectors[side]}, 0);
    const float term = job.terms[side][at.row][at.own.head];
    HeadBlock::each([&](int c) { sums[c] = std::fma(term, vector[c], sums[c]); });
  }
  at.own.block.write(job.x, at.row, sums);
}

}  // namespace

// Two rows are gathered for each edge.
template <class T>
inline constexpr int kEdgesInFlight<Attended<T, Scoring::kDot>> = sizeof(T) == 2 ? 4 : 2;

template <class T>
void attend(const Gpu& gpu, const Attention<T>& attention, const float* bias, Matrix<T> out) {
  AttentionWalk<T> job{attention, HeadLayout::of(attention.heads, attention.channels), 0};
  job.bias = bias, job.of.value = out;
  if (job.scoring == Scoring::kAdditive)
    return walk_heads<Attended<T, Scoring::kAdditive>>(gpu, job);
  if (job.scoring == Scoring::kGated) return walk_heads<Attended<T, Scoring::kGated>>(gpu, job);
  walk_heads<Attended<T, Scoring::kDot>>(gpu, job);
}

template <class T>
void find_node_terms(const Gpu& gpu, const NodeTerms<const T>& job) {
  const HeadLayout layout = HeadLayout::of(job.heads, job.x.width / job.heads);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(job.x.rows * layout.blocks()), dot_by_head<T>, job, layout);
}

template <class T>
void pull_back_node_terms(const Gpu& gpu, const NodeTerms<T>& job, bool adds) {
  const HeadLayout layout = HeadLayout::of(job.heads, job.x.width / job.heads);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(job.x.rows * layout.blocks()), spread_by_head<T>, job,
                 layout, adds);
}

#define FRONTGI_INSTANTIATE(T)                                                    \
  template void attend(const Gpu&, const Attention<T>&, const float*, Matrix<T>); \
  template void find_node_terms(const Gpu&, const NodeTerms<const T>&);           \
  template void pull_back_node_terms(const Gpu&, const NodeTerms<T>&, bool);
FRONTGI_FOR_EACH_ATTENDED(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
