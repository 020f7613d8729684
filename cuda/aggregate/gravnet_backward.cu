// GravNet's gradients in one walk by source. Each edge's weight gets its gradient from the rows
// that the walk has gathered anyway.

#include "cuda/walk/walk.h"
#include "programs/aggregation_jobs.h"
#include "programs/attention_jobs.h"
#include "programs/knn_jobs.h"

namespace frontgi::gpu {
namespace {

constexpr int kOwn = kMostGravNetColumns / kWarp;

template <class T>
struct GravNetWalk : Slots {  // of the transpose, whose slots are the entries of the table
  Matrix<const T> h, grad;
  Matrix<const int32_t> winner;
  const Real<T>*weight, *share;  // by entry, and one over each query's count
  Real<T>* of_distance;
  int lane_bits;

  FRONTGI_HOST_DEVICE int64_t width() const { return 1 << lane_bits; }
};

// A lane has every so-manyth column, since the rows are seldom whole packets.
template <class Block, class T>
class PullBackNeighbours {
 public:
  using Job = GravNetWalk<T>;
  using R = Real<T>;
  static constexpr bool kHasLoops = false;

  struct State {
    R sum[kOwn], own[kOwn];
  };
  struct Fetched {
    T of_mean[kOwn], of_max[kOwn];
    int32_t winner[kOwn], entry;
    R weight, share;
  };

  FRONTGI_INLINE PullBackNeighbours(const Job& job, Block block)
      : job_(job), lane_(block.column), group_(group_mask(lane_, job.width(), job.width())) {}

  // The last row is the padding's, which has no features.
  FRONTGI_INLINE State begin(uint32_t row) const {
    State state = {};
    if (row < job_.h.rows)
      each([&](int c, int column) { state.own[c] = widen(*address(job_.h, row, column)); });
    return state;
  }
  FRONTGI_INLINE void skip(Edge) const {}

  FRONTGI_INLINE Fetched fetch(Edge edge) const {
    Fetched fetched = {};
    fetched.entry = job_.slot_of(edge);
    fetched.weight = job_.weight[fetched.entry], fetched.share = job_.share[edge.source];
    each([&](int c, int column) {
      fetched.of_mean[c] = *address(job_.grad, edge.source, column);
      fetched.of_max[c] = *address(job_.grad, edge.source, job_.h.width + column);
      fetched.winner[c] = *address(job_.winner, edge.source, column);
    });
    return fetched;
  }

  FRONTGI_INLINE void offer(State& state, const Fetched& fetched) const {
    R of_weight = 0;
    each([&](int c, int) {
      R of_message = widen(fetched.of_mean[c]) * fetched.share;
      if (fetched.winner[c] == fetched.entry) of_message += widen(fetched.of_max[c]);
      state.sum[c] = std::fma(fetched.weight, of_message, state.sum[c]);
      of_weight = std::fma(of_message, state.own[c], of_weight);
    });
    of_weight = sum_in_group(of_weight, job_.lane_bits, group_);
    if (lane_ == 0) job_.of_distance[fetched.entry] = -kGravNetFalloff * fetched.weight * of_weight;
  }

  FRONTGI_INLINE void merge(State& state, const State& later) const {
    each([&](int c, int) { state.sum[c] += later.sum[c]; });
  }

  FRONTGI_INLINE void finish(State& state, Row, Sink<T> out, uint32_t at) const {
    if (at < job_.h.rows)
      each([&](int c, int column) { *address(out.values, at, column) = narrow<T>(state.sum[c]); });
  }

 private:
  template <class Visit>
  FRONTGI_INLINE void each(const Visit& visit) const {
    FRONTGI_UNROLL
    for (int c = 0; c < kOwn; ++c) {
      const int column = lane_ + (c << job_.lane_bits);
      if (column < int(job_.h.width)) visit(c, column);
    }
  }

  const Job& job_;
  const int32_t lane_;
  const uint32_t group_;
};

template <class T>
using Pulled = Walked<PullBackNeighbours, 1, T>;

// A warp for each query.
template <class T>
__global__ void list_shares(GravNetReduction<T> table, int32_t* rowptr, int32_t* col,
                            Real<T>* weight, Real<T>* share) {
  const int64_t row = thread_index() / kWarp, k = table.index.width;
  if (row <= table.index.rows && lane_index() == 0) rowptr[row] = row * k;
  if (row >= table.index.rows) return;
  int count = 0;
  for (int64_t column = lane_index(); column < k; column += kWarp) {
    table.list_edge(row, column, col, weight);
    count += table.index[row][column] >= 0;
  }
  count = sum_lanes(count);
  if (lane_index() == 0) share[row] = Real<T>(1) / greater(count, 1);
}

}  // namespace

template <class T>
inline constexpr int kEdgesInFlight<Pulled<T>> = 2;

template <class T>
void gravnet_backward(const Gpu& gpu, const GravNetReduction<T>& table, Matrix<const T> grad,
                      Matrix<T> of_h, Real<T>* of_distance) {
  using R = Real<T>;
  const int64_t queries = table.index.rows, edges = queries * table.index.width,
                rows = table.h.rows + 1;
  const DeviceBuffer<int32_t> rowptr(gpu, queries + 1), col(gpu, edges), t_rowptr(gpu, rows + 1),
      t_col(gpu, edges), position(gpu, edges);
  const DeviceBuffer<uint32_t> first_rows(gpu, TaskSizes::of(rows, edges).count);
  const DeviceBuffer<R> weight(gpu, edges), share(gpu, queries);
  FRONTGI_LAUNCH(gpu, Grid::of_threads((queries + 1) * kWarp), list_shares<T>, table, rowptr.data(),
                 col.data(), weight.data(), share.data());
  transpose_csr(gpu, table.graph(rowptr.data(), col.data()),
                {t_rowptr.data(), t_col.data(), position.data(), first_rows.data()});

  const Csr transpose{{t_rowptr.data()}, {t_col.data()}, rows, queries, edges, {first_rows.data()}};
  const int lanes = lanes_for(ceil_div(table.h.width, kOwn));
  const GravNetWalk<T> job{{transpose, 0, {position.data()}},
                           table.h,
                           grad,
                           table.winner.read_only(),
                           weight.data(),
                           share.data(),
                           of_distance,
                           log2_of(lanes)};
  walk<Pulled<T>>(gpu, job, GraphTasks(gpu, transpose).view(), Sink<T>{of_h}, Lanes{lanes, lanes});
}

#define FRONTGI_INSTANTIATE(T)                                                            \
  template void gravnet_backward(const Gpu&, const GravNetReduction<T>&, Matrix<const T>, \
                                 Matrix<T>, Real<T>*);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
