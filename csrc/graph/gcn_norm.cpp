#include "graph/gcn_norm.h"

#include <cmath>
#include <span>

#include "graph/validate.h"

namespace frontgi {
namespace {

template <class R>
struct RowWeights {
  R others;  // of the edges that stay ordinary
  R loop;
};

int32_t count_loops(const Csr& graph, Range edges, int32_t row) {
  int32_t loops = 0;
  if (graph.col.step == 2) {
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) loops += graph.col[edge] == row;
    return loops;
  }
  // Most rows are short, and a window of fixed length has no exit to mispredict.
  constexpr int32_t kWindow = 8;
  const int32_t* const col = graph.col.words + edges.begin;
  const auto degree = static_cast<int32_t>(edges.size());
  if (degree <= kWindow && edges.begin + kWindow <= graph.edges) {
#pragma omp simd reduction(+ : loops)
    for (int32_t edge = 0; edge < kWindow; ++edge) loops += (edge < degree) & (col[edge] == row);
    return loops;
  }
  for (int32_t edge = 0; edge < degree; ++edge) loops += col[edge] == row;
  return loops;
}

template <class R>
RowWeights<R> unweighted_row(const GcnNorm<R>& job, int32_t row) {
  const Range edges = job.graph.edges_of(row);
  if (job.loops == Loops::kAsStored) return {R(edges.size()), 0};
  const int32_t stored = count_loops(job.graph, edges, row);
  const R loop = job.loops == Loops::kAdd ? job.fill + stored : stored ? 1 : job.fill;
  return {R(edges.size() - stored), loop};
}

template <class R>
RowWeights<R> weighted_row(const GcnNorm<R>& job, int32_t row) {
  const bool replace_loops = job.loops != Loops::kAsStored;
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
  return {R(others), loop};
}

}  // namespace

Plan plan_gcn_norm(int64_t nodes, int64_t edges, int threads, const Terms& prices) {
  // The edges are read once to check them, and once, more slowly, to find loops.
  Plan plan =
      plan_team({.index = 3.0 * edges + nodes, .normalised_node = 1.0 * nodes}, threads, 4, prices);
  plan.work.call = 1;
  return plan;
}

template <class R>
void gcn_norm(const Cpu& cpu, const GcnNorm<R>& job) {
  const Csr& graph = job.graph;
  validate(cpu, graph);
  constexpr int64_t kNodeCost = 16;
  Team team = cpu.team(plan_gcn_norm(graph.targets, graph.edges, cpu.usable_threads(), prices()));
  const int64_t blocks = team.task_count();
  team.share(blocks, [&](int64_t block) {
    const Range rows = graph.row_block(block, blocks, kNodeCost);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto [others, loop] =
          job.edge_weight ? weighted_row(job, row) : unweighted_row(job, row);
      job.scale[row] = others + loop;
      if (job.loops != Loops::kAsStored) job.loop_weight[row] = loop;
    }
    // A loop of its own, and without a branch, so that the roots are taken by vectors.
    for (R& degree : std::span(job.scale + rows.begin, rows.size())) {
      const R present = degree != 0;
      degree = present / std::sqrt(degree + (1 - present));
    }
  });
}

template void gcn_norm(const Cpu&, const GcnNorm<float>&);
template void gcn_norm(const Cpu&, const GcnNorm<double>&);

}  // namespace frontgi
