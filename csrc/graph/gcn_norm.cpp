#include "graph/gcn_norm.h"

#include <atomic>
#include <cmath>
#include <span>

#include "graph/id_kernels.h"
#include "graph/validate.h"

namespace frontgi {
namespace {

// The rows whose edges stay in cache between being checked and being searched for loops.
constexpr int64_t kRunRows = 256;

// Each of these leaves the rows' degrees in `scale`.
template <class R>
void count_edges(const IdKernels& kernels, const GcnNorm<R> job, Range rows) {
  const auto degree = [&](int64_t row) {
    return job.graph.rowptr[row + 1] - job.graph.rowptr[row];
  };
  if (job.loops == Loops::kAsStored) {
    for (int64_t row = rows.begin; row < rows.end; ++row) job.scale[row] = degree(row);
    return;
  }
  int32_t loops[kRunRows];
  kernels.count_loops(job.graph, rows, loops);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int32_t stored = loops[row - rows.begin];
    const R loop = job.loops == Loops::kAdd ? job.fill + stored : stored ? 1 : job.fill;
    job.loop_weight[row] = loop;
    job.scale[row] = R(degree(row) - stored) + loop;
  }
}

template <class R>
void sum_weights(const GcnNorm<R>& job, Range rows) {
  const bool replace_loops = job.loops != Loops::kAsStored;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    double others = 0;  // a hub's million weights would drift in float
    R loop = replace_loops ? job.fill : 0;
    const Range edges = job.graph.edges_of(row);
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
      if (replace_loops && job.graph.col[edge] == row) {
        loop = job.edge_weight[edge] + (job.loops == Loops::kAdd ? loop : 0);
      } else {
        others += job.edge_weight[edge];
      }
    }
    job.scale[row] = R(others) + loop;
    if (replace_loops) job.loop_weight[row] = loop;
  }
}

}  // namespace

Plan plan_gcn_norm(int64_t nodes, int64_t edges, int threads, const Terms& prices) {
  // The edges are checked, and then searched for loops.
  Plan plan =
      plan_team({.index = 2.0 * edges + nodes, .normalised_node = 1.0 * nodes}, threads, 4, prices);
  plan.work.call = 1;
  return plan;
}

template <class R>
void gcn_norm(const Cpu& cpu, const GcnNorm<R>& job) {
  const Csr& graph = job.graph;
  validate_rowptr(cpu, graph);
  const IdKernels& kernels = cpu.kernels<IdKernels>();
  constexpr int64_t kNodeCost = 16;
  Team team = cpu.team(plan_gcn_norm(graph.targets, graph.edges, cpu.usable_threads(), prices()));
  const int64_t blocks = team.task_count();
  std::atomic<bool> strays = false;
  team.share(blocks, [&](int64_t block) {
    const Range rows = graph.row_block(block, blocks, kNodeCost);
    for (int64_t index = 0; index * kRunRows < rows.size(); ++index) {
      const Range run = rows.piece(index, kRunRows);
      if (!kernels.below(graph.col, {graph.rowptr[run.begin], graph.rowptr[run.end]},
                         graph.sources))
        strays = true;
      job.edge_weight ? sum_weights(job, run) : count_edges(kernels, job, run);
      // A loop of its own, and without a branch, so that the roots are taken by vectors.
      for (R& degree : std::span(job.scale + run.begin, run.size())) {
        const R present = degree != 0;
        degree = present / std::sqrt(degree + (1 - present));
      }
    }
  });
  // Sources are only compared here, so a bad one can be reported afterwards.
  if (strays) validate(cpu, graph);
}

template void gcn_norm(const Cpu&, const GcnNorm<float>&);
template void gcn_norm(const Cpu&, const GcnNorm<double>&);

}  // namespace frontgi
