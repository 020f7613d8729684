#include "aggregate/aggregator.h"
#include "graph/validate.h"
#include "programs/aggregation_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class T>
void aggregate(const Cpu& cpu, const Aggregation<T>& job, Sink<T> out) {
  validate(cpu, job.graph);
  const Plan plan = cpu.plan({job.graph, job.x.width, sizeof(T), job.source_scale != nullptr});
  Team team = cpu.team(plan);
  const Aggregator<T> aggregator(cpu, team, plan, job, Tiling::of<Real<T>>(job));
  team.run([&](Worker& worker) { aggregator.write(worker, out); });
}

template <class T>
void mean_and_max(const Cpu& cpu, const MeanAndMax<T>& job, Sink<T> out) {
  walk(cpu, job, cpu.kernels<AggregateKernels<T>>().mean_and_max, out, 8 + job.h.width / 4.0);
}

template <class T>
void edge_dot(const Cpu& cpu, const EdgeDot<T>& job) {
  validate(cpu, job.graph);
  const auto& kernels = cpu.kernels<AggregateKernels<T>>();
  Team team = cpu.team(job.graph.edges * (8 + job.at_source.width / 8.0));
  const int64_t tasks = team.task_count();
  team.share(tasks, [&](int64_t task) {
    kernels.edge_dot(job, Range{0, job.graph.edges}.part(task, tasks));
  });
}

#define FRONTGI_INSTANTIATE(T)                                           \
  template void aggregate(const Cpu&, const Aggregation<T>&, Sink<T>);   \
  template void mean_and_max(const Cpu&, const MeanAndMax<T>&, Sink<T>); \
  template void edge_dot(const Cpu&, const EdgeDot<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
