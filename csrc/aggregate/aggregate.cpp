#include "aggregate/aggregate.h"

#include "aggregate/aggregator.h"
#include "graph/validate.h"

namespace frontgi {

template <class T>
void aggregate(const Cpu& cpu, const Aggregation<T>& job, Aggregated<T> out) {
  validate(cpu, job.graph);
  const Plan plan = plan_for(cpu, {job.graph, job.x.width, sizeof(T), job.source_scale != nullptr});
  Team team = cpu.team(plan);
  const Aggregator<T> aggregator(cpu, team, plan, job, tile_rows(job.x.width * sizeof(Real<T>), 1));
  team.run([&](Worker& worker) { aggregator.write(worker, out); });
}

template <class T>
void edge_dot(const Cpu& cpu, const EdgeDot<T>& job) {
  validate(cpu, job.graph);
  const Kernels<T>& kernels = kernels_for<T>(cpu);
  Team team = cpu.team(job.graph.edges * (8 + job.at_source.width / 8.0));
  const int64_t tasks = team.task_count();
  team.share(tasks, [&](int64_t task) {
    kernels.edge_dot(job, Range{0, job.graph.edges}.part(task, tasks));
  });
}

#define FRONTGI_INSTANTIATE(T)                                               \
  template void aggregate(const Cpu&, const Aggregation<T>&, Aggregated<T>); \
  template void edge_dot(const Cpu&, const EdgeDot<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
