#include "attention/attention_kernels.h"
#include "graph/validate.h"
#include "programs/attention_jobs.h"
#include "runtime/cpu.h"
#include "walk/walker.h"

namespace frontgi {
namespace {

// Rough cycles for each edge, which only size the teams.
constexpr double kSoftmaxCycles = 12;
double gather_cycles(int64_t width) {
  return 8 + width / 4.0;
}

template <class Job>
void share_slots(const Cpu& cpu, const Job& job, Range slots, void (*kernel)(const Job&, Range)) {
  Team team = cpu.team(slots.size() * (gather_cycles(job.at_source.width) + 4 * job.heads));
  const int64_t tasks = team.task_count();
  team.share(tasks, [&](int64_t task) { kernel(job, slots.part(task, tasks)); });
}

}  // namespace

void validate_slots(const Cpu& cpu, const Slots& slots) {
  const Csr& graph = slots.graph;
  validate(cpu, graph);
  if (slots.position)
    validate(cpu, Csr{graph.rowptr, slots.position, graph.targets, graph.edges, graph.edges});
}

template <class T>
void edge_scores(const Cpu& cpu, const EdgeScores<T>& job) {
  share_slots(cpu, job, {0, job.count()}, cpu.kernels<AttentionKernels<T>>().edge_scores);
}

template <class T>
void edge_gates(const Cpu& cpu, const EdgeGates<T>& job) {
  share_slots(cpu, job, job.slots, cpu.kernels<AttentionKernels<T>>().edge_gates);
}

template <class R>
void edge_softmax(const Cpu& cpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> weights) {
  const auto& kernels = cpu.kernels<AttentionKernels<R>>();
  walk(cpu, job, kernels.softmax_totals, {scratch}, kSoftmaxCycles);
  job.by_row = scratch.read_only();
  job.by_slot = weights;
  walk(cpu, job, kernels.softmax_weights, {}, kSoftmaxCycles);
}

template <class R>
void edge_softmax_backward(const Cpu& cpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> of_scores,
                           Matrix<R> of_target_term) {
  const auto& kernels = cpu.kernels<AttentionKernels<R>>();
  walk(cpu, job, kernels.mean_gradient, {scratch}, kSoftmaxCycles / 2);
  job.by_row = scratch.read_only();
  job.by_slot = of_scores;
  walk(cpu, job, kernels.score_gradients, {of_target_term}, kSoftmaxCycles);
}

template <class T>
void head_sum(const Cpu& cpu, const HeadSum<T>& job, Matrix<T> out) {
  walk(cpu, job, cpu.kernels<AttentionKernels<T>>().head_sum, {out}, gather_cycles(job.width()));
}

template <class T>
void gated_sum(const Cpu& cpu, const GatedSum<T>& job, Matrix<T> out) {
  walk(cpu, job, cpu.kernels<AttentionKernels<T>>().gated_sum, {out}, gather_cycles(job.width()));
}

#define FRONTGI_INSTANTIATE(T)                                      \
  template void edge_scores(const Cpu&, const EdgeScores<T>&);      \
  template void edge_gates(const Cpu&, const EdgeGates<T>&);        \
  template void head_sum(const Cpu&, const HeadSum<T>&, Matrix<T>); \
  template void gated_sum(const Cpu&, const GatedSum<T>&, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

#define FRONTGI_INSTANTIATE_REAL(R)                                         \
  template void edge_softmax(const Cpu&, Softmax<R>, Matrix<R>, Matrix<R>); \
  template void edge_softmax_backward(const Cpu&, Softmax<R>, Matrix<R>, Matrix<R>, Matrix<R>);
FRONTGI_FOR_EACH_REAL(FRONTGI_INSTANTIATE_REAL)

}  // namespace frontgi
