#include "cuda/walk/edge_runs.h"
#include "cuda/walk/walk.h"
#include "programs/attention_jobs.h"

namespace frontgi::gpu {
namespace {

#include "programs/gate.h"
#include "programs/head_sum_programs.h"
#include "programs/softmax_programs.h"

}  // namespace

// Fewer resident blocks, since this program holds its own row beside the sums and would spill.
template <int Columns, class T>
inline constexpr int kResidentBlocks<Walked<SumOfGates, Columns, T>> = 4;

namespace {

// A group of lanes takes one head through a run of slots. For each of a lane's blocks,
// sum = add(block, row, edge, head, sum), where the row is -1 if there is nothing to read. Then the
// whole warp calls done(slot, head, sum), even past the last slot.
template <int Columns, class T, class Add, class Done>
FRONTGI_INLINE void for_each_head(const EdgePairs<T>& job, Range slots, int lanes, const Add& add,
                                  const Done& done) {
  using R = Real<T>;
  const int64_t group = thread_index() / lanes, head = group % job.heads, channels = job.channels();
  const int64_t first = slots.begin + group / job.heads * kRunEdges;
  const int lane = threadIdx.x % lanes;
  EdgeCursor cursor(job.graph);
  for (int64_t slot = first; slot < first + kRunEdges; ++slot) {
    R sum = 0;
    if (slot < slots.end) {
      const auto loop = static_cast<int32_t>(slot - job.graph.edges);
      const Ends ends = slot < job.graph.edges ? cursor.ends_of(slot) : Ends{loop, loop};
      const bool is_replaced =
          slot < job.graph.edges && ends.source == ends.row && ends.row < job.loops();
      const Edge edge{static_cast<uint32_t>(ends.source), static_cast<uint32_t>(slot)};
      for (int64_t channel = lane * Columns; channel < channels; channel += lanes * Columns) {
        const PacketBlock<R, Columns> block{static_cast<int32_t>(head * channels + channel)};
        sum = add(block, is_replaced ? -1 : ends.row, edge, head, sum);
      }
    }
    done(slot, head, sum);
  }
}

template <class T, int Columns, bool Gated>
__global__ void __launch_bounds__(256, 2)
    score_slots(const __grid_constant__ EdgeScores<T> job, int lanes) {
  using R = Real<T>;
  for_each_head<Columns>(
      job, {0, job.count()}, lanes,
      [&](auto block, int64_t row, Edge edge, int64_t, R sum) {
        return row < 0 ? sum : add_score_terms<Gated>(block, job, row, edge, sum);
      },
      [&](int64_t slot, int64_t head, R sum) {
        sum = sum_lanes(sum, lanes);
        if (threadIdx.x % lanes == 0 && slot < job.count()) job.out[slot][head] = sum;
      });
}

// A thread for each slot and block, since no sum joins them. The lanes of a slot make the same
// search for its row, and share its loads.
template <class T, int Columns>
__global__ void __launch_bounds__(256, 3) gate_slots(const __grid_constant__ EdgeGates<T> job) {
  using R = Real<T>;
  const uint32_t blocks = job.out.width / Columns;
  const int64_t place = thread_index() / blocks, slot = job.slots.begin + place;
  if (slot >= job.slots.end) return;
  const PacketBlock<R, Columns> block{int32_t(thread_index() - place * blocks) * Columns};
  const auto loop = static_cast<int32_t>(slot - job.graph.edges);
  const Ends ends = loop < 0 ? EdgeCursor(job.graph).ends_of(slot) : Ends{loop, loop};
  if (loop < 0 && ends.source == ends.row && ends.row < job.loops())
    return block.write(job.out, place, {});
  write_gates(block, job, ends.row, Edge{uint32_t(ends.source), uint32_t(slot)},
              block.column / int32_t(job.channels()));
}

Grid grid_for(int64_t slots, int64_t heads, int lanes) {
  return Grid::of_threads(ceil_div(slots, kRunEdges) * heads * lanes);
}

// A packet must lie within one head.
template <class T>
bool allows_packets(const HeadSum<T>& job) {
  return job.width() / job.heads() % kFullPacket<T> == 0 &&
         fit_blocks_of(kFullPacket<T>, job.x, Matrix<const Real<T>>{job.bias, 1, job.width()});
}

}  // namespace

template <class T>
void edge_scores(const Gpu& gpu, const EdgeScores<T>& job) {
  constexpr int kFull = kFullPacket<T>;
  const bool full = job.channels() % kFull == 0 &&
                    fit_blocks_of(kFull, job.at_target, job.at_source, job.gate.weight,
                                  Matrix<const Real<T>>{job.attention, 1, job.at_source.width});
  const int lanes = lanes_for(job.channels() / (full ? kFull : 1));
  const auto kernel = job.attention
                          ? (full ? score_slots<T, kFull, true> : score_slots<T, 1, true>)
                          : (full ? score_slots<T, kFull, false> : score_slots<T, 1, false>);
  launch(gpu, "score_slots", grid_for(job.count(), job.heads, lanes), kernel, job, lanes);
}

template <class T>
void edge_gates(const Gpu& gpu, const EdgeGates<T>& job) {
  constexpr int kFull = kFullPacket<T>;
  const bool full =
      job.channels() % kFull == 0 &&
      fit_blocks_of(kFull, job.at_target, job.at_source, job.gate.weight, job.factors, job.out);
  launch(gpu, "gate_slots", Grid::of_threads(job.slots.size() * job.out.width / (full ? kFull : 1)),
         full ? gate_slots<T, kFull> : gate_slots<T, 1>, job);
}

template <class R>
void edge_softmax(const Gpu& gpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> weights) {
  walk<Walked<SoftmaxTotals, 1, R>>(gpu, job, Sink<R>{scratch});
  job.by_row = scratch.read_only();
  job.by_slot = weights;
  walk<Walked<SoftmaxWeights, 1, R>>(gpu, job, Sink<R>{});
}

template <class R>
void edge_softmax_backward(const Gpu& gpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> of_scores,
                           Matrix<R> of_target_term) {
  walk<Walked<MeanGradient, 1, R>>(gpu, job, Sink<R>{scratch});
  job.by_row = scratch.read_only();
  job.by_slot = of_scores;
  walk<Walked<ScoreGradients, 1, R>>(gpu, job, Sink<R>{of_target_term});
}

template <class T>
void head_sum(const Gpu& gpu, const HeadSum<T>& job, Matrix<T> out) {
  walk<SumByHead, T>(gpu, job, Sink<T>{out}, allows_packets(job));
}

template <class T>
void gated_sum(const Gpu& gpu, const GatedSum<T>& job, Matrix<T> out) {
  const bool packets =
      allows_packets(job) && fit_blocks_of(kFullPacket<T>, job.own, job.gate.weight, job.products,
                                           Matrix<const Real<T>>{job.attention, 1, job.width()});
  walk<SumOfGates, T>(gpu, job, Sink<T>{out}, packets);
}

#define FRONTGI_INSTANTIATE(T)                                      \
  template void edge_scores(const Gpu&, const EdgeScores<T>&);      \
  template void edge_gates(const Gpu&, const EdgeGates<T>&);        \
  template void head_sum(const Gpu&, const HeadSum<T>&, Matrix<T>); \
  template void gated_sum(const Gpu&, const GatedSum<T>&, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

#define FRONTGI_INSTANTIATE_REAL(R)                                         \
  template void edge_softmax(const Gpu&, Softmax<R>, Matrix<R>, Matrix<R>); \
  template void edge_softmax_backward(const Gpu&, Softmax<R>, Matrix<R>, Matrix<R>, Matrix<R>);
FRONTGI_FOR_EACH_REAL(FRONTGI_INSTANTIATE_REAL)

}  // namespace frontgi::gpu
