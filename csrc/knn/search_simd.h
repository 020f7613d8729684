// Walks the tree once for a whole bin of queries. A box is tested against all of them at once, one
// in each lane; a bin of points is then measured for each query that it may matter to.

#include "knn/select_simd.h"

#include "knn/candidates_simd.h"

template <class R>
struct ZerosThenNans {
  R values[2 * kBin] = {};

  constexpr ZerosThenNans() {
    for (int lane = kBin; lane < 2 * kBin; ++lane)
      values[lane] = std::numeric_limits<R>::quiet_NaN();
  }
};
template <class R>
constexpr ZerosThenNans<R> kZerosThenNans;

// Dimensions is 0 where it is known only at run time.
template <class R, Keep Kept, int Dimensions>
class BinWalk {
 public:
  FRONTGI_INLINE explicit BinWalk(const BinSearch<R>& job)
      : job_(job), tree_(job.tree), box_axes_(tree_.boxes.width / 2) {
    for (int query = 0; query < job.count; ++query) {
      point_[query] = job.queries[job.rows[query]];
      __builtin_prefetch(point_[query]);
      if (job.projected) __builtin_prefetch(job.projected[job.rows[query]]);
    }
    for (int query = 0; query < kBin; ++query) {
      const int64_t row = job.rows[std::min(query, job.count - 1)];
      for (int axis = 0; axis < box_axes_; ++axis)
        position_[axis][query] = job.projected[row][tree_.axes[axis]];
      limit_[query] = reach_[query] = -1;
      last_id_[query] = INT32_MAX;
      if (query >= job.count) continue;
      const Ball<R>& ball = job.answers.ball;
      if constexpr (Kept == Keep::kCount) {
        in_ball_[query] = 0;
      } else {
        lists_[query].begin(job.memory, query, kBin, job.answers.list_size, ball.largest_key());
      }
      slack_[query] = job.projected ? job.projected[row][job.projected.width - 1] : 0;
      reach_[query] = job.margin.limit(ball.reach, slack_[query]);
      limit_[query] = Kept == Keep::kLowest ? ball.largest_key() : reach_[query];
    }
  }

  FRONTGI_INLINE void run(SearchReport& report) {
    // The side of each split that a middle query is on goes first, or that with the lowest index.
    const R* const guide = job_.projected ? job_.projected[job_.rows[job_.count / 2]] : nullptr;
    int32_t pending[64] = {static_cast<int32_t>(job_.root)};
    for (int depth = 1; depth > 0;) {
      const int32_t at = pending[--depth];
      const Node& node = tree_.nodes[at];
      uint32_t concerned = queries_reaching(tree_.boxes[at], node.first_id);
      if (!concerned) continue;
      if (node.right == 0) {
        for (int64_t begin = node.begin; begin < node.end && concerned; begin += kBin) {
          const int64_t points = std::min<int64_t>(kBin, node.end - begin);
          measure(begin, points, concerned);
          report.candidates += points * __builtin_popcount(concerned);
          if (Kept != Keep::kNearest && begin + kBin < node.end)
            concerned = queries_reaching(tree_.boxes[at], tree_.order[begin + kBin]);
        }
      } else {
        const bool left_first = Kept == Keep::kLowest
                                    ? tree_.nodes[at + 1].first_id == node.first_id
                                    : guide[node.axis] < node.split;
        pending[depth++] = left_first ? node.right : at + 1;
        pending[depth++] = left_first ? at + 1 : node.right;
      }
    }
    if constexpr (Kept == Keep::kCount) {
      for (int query = 0; query < job_.count; ++query)
        write_length(job_.answers, job_.rows[query], in_ball_[query], report);
      return;
    }
    for (int query = 0; query < std::min(job_.count, 4); ++query) prefetch_row(job_.rows[query]);
    for (int query = 0; query < job_.count; ++query) {
      if (query + 4 < job_.count) prefetch_row(job_.rows[query + 4]);
      lists_[query].answer(job_.answers, job_.rows[query], report);
    }
  }

 private:
  using V = Vector<R>;
  static constexpr int kStep = kLanes<R>, kBinVectors = kBin / kStep;

  FRONTGI_INLINE uint32_t queries_reaching(const R* box, Integer<R> first_id) const {
    V bound[kBinVectors] = {};
    for (int axis = 0; axis < box_axes_; ++axis) {
      const V low = splat<V>(box[2 * axis]), high = splat<V>(box[2 * axis + 1]);
      FRONTGI_UNROLL
      for (int v = 0; v < kBinVectors; ++v) {
        const V position = load_raw<kStep>(position_[axis] + v * kStep);
        const V capped = position < high ? position : high;
        const V gap = (capped > low ? capped : low) - position;
        bound[v] += gap * gap;
      }
    }
    uint32_t bits = 0;
    FRONTGI_UNROLL
    for (int v = 0; v < kBinVectors; ++v) {
      if constexpr (Kept == Keep::kLowest) {
        bound[v] = bound[v] <= load_raw<kStep>(reach_ + v * kStep)
                       ? splat<V>(static_cast<R>(first_id))
                       : splat<V>(std::numeric_limits<R>::infinity());
      }
      const V limit = load_raw<kStep>(limit_ + v * kStep);
      const auto wins_tie =
          (bound[v] == limit) & (load_raw<kStep>(last_id_ + v * kStep) > first_id);
      bits |= lane_bits((bound[v] < limit) | wins_tie) << (v * kStep);
    }
    return bits;
  }

  FRONTGI_INLINE void measure(int64_t begin, int64_t points, uint32_t concerned) {
    const int64_t dimensions = Dimensions ? Dimensions : tree_.dimensions;
    const R* const bin = tree_.bins + begin * dimensions;
    // The sums of the lanes past a short bin's end start at NaN.
    const R* const first = kZerosThenNans<R>.values + kBin - points;
    uint32_t wanting = 0;
    for (; concerned; concerned &= concerned - 1) {
      const int query = __builtin_ctz(concerned);
      V distance[kBinVectors];
      FRONTGI_UNROLL
      for (int v = 0; v < kBinVectors; ++v) distance[v] = load_raw<kStep>(first + v * kStep);
      const R *coordinates = bin, *const point = point_[query];
#pragma GCC unroll 8
      for (int64_t axis = 0; axis < dimensions; ++axis, coordinates += points) {
        if constexpr (Dimensions != 0) coordinates = opaque(coordinates);
        FRONTGI_UNROLL
        for (int v = 0; v < kBinVectors; ++v) {
          const V difference = point[axis] - load_raw<kStep>(coordinates + v * kStep);
          distance[v] += difference * difference;
          if constexpr (Dimensions != 0) finish_here(distance[v]);
        }
      }
      if constexpr (Kept == Keep::kCount) {
        count(query, distance);
        continue;
      }
      FRONTGI_UNROLL
      for (int v = 0; v < kBinVectors; ++v) {
        if constexpr (Kept == Keep::kLowest)
          distance[v] =
              index_keys<R>(distance[v], job_.answers.ball.reach, tree_.order + begin + v * kStep);
        store_raw<kStep>(distances_[query] + v * kStep, distance[v]);
      }
      wanting |= uint32_t{lists_[query].wants(distance)} << query;
    }
    const Matrix<R> distances{distances_[0], kBin, kBin, kBin};
    for (uint64_t changed = offer_bin(lists_, wanting, distances, tree_.order + begin); changed;
         changed &= changed - 1) {
      const int query = __builtin_ctzll(changed);
      const R worst = lists_[query].worst();
      limit_[query] = Kept == Keep::kLowest ? worst : job_.margin.limit(worst, slack_[query]);
      last_id_[query] = lists_[query].worst_id();
    }
  }

  FRONTGI_INLINE void count(int query, const V (&distance)[kBinVectors]) {
    uint32_t bits = 0;
    FRONTGI_UNROLL
    for (int v = 0; v < kBinVectors; ++v)
      bits |= lane_bits(distance[v] <= job_.answers.ball.reach) << (v * kStep);
    in_ball_[query] += __builtin_popcount(bits);
    if (in_ball_[query] >= job_.answers.list_size) limit_[query] = -1;
  }

  // The rows of one bin's queries are scattered over the output.
  FRONTGI_INLINE void prefetch_row(int64_t query) const {
    const Neighbours<R>& out = job_.answers.out;
    const Range row = out.places(query).piece(0, 64);
    for (int64_t place = row.begin; place < row.end; place += kCacheLine / sizeof(int64_t)) {
      __builtin_prefetch(out.index + place, 1);
      if (out.distance) __builtin_prefetch(out.distance + place, 1);
    }
    if (row.size() > 0) __builtin_prefetch(out.index + row.end - 1, 1);
  }

  const BinSearch<R>& job_;
  const TreeView<R> tree_;
  const int box_axes_;
  alignas(kCacheLine) R position_[kMaxComponents][kBin], distances_[kBin][kBin], slack_[kBin];
  // By query: the largest key that a box may have, and the farthest that it may be.
  alignas(kCacheLine) R limit_[kBin], reach_[kBin];
  alignas(kCacheLine) Integer<R> last_id_[kBin];
  const R* point_[kBin];
  Candidates<R> lists_[kBin];
  int64_t in_ball_[kBin];
};

template <class R, Keep Kept, int Dimensions>
[[gnu::noinline]] void walk(const BinSearch<R>& job, SearchReport& report) {
  BinWalk<R, Kept, Dimensions>(job).run(report);
}

// Each number of dimensions from 2 to `Dimensions` has a walk of its own.
template <class R, Keep Kept, int Dimensions>
void walk_unrolled(const BinSearch<R>& job, SearchReport& report) {
  if constexpr (Dimensions < 2) {
    walk<R, Kept, 0>(job, report);
  } else {
    job.tree.dimensions == Dimensions ? walk<R, Kept, Dimensions>(job, report)
                                      : walk_unrolled<R, Kept, Dimensions - 1>(job, report);
  }
}

template <class R>
void search_bin(const BinSearch<R>& job, SearchReport& report) {
  switch (job.answers.ball.keep) {
    case Keep::kNearest:
      return walk_unrolled<R, Keep::kNearest, 8>(job, report);
    case Keep::kLowest:
      return walk_unrolled<R, Keep::kLowest, 3>(job, report);
    case Keep::kCount:
      return walk_unrolled<R, Keep::kCount, 0>(job, report);
  }
}
