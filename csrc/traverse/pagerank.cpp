// Power iteration. One sweep over the nodes gathers, restarts, measures the change and prepares
// what each node sends next.

#include "traverse/pagerank.h"

#include <algorithm>
#include <cmath>

#include "graph/validate.h"

namespace frontgi {
namespace {

// A node costs about as much as this many edges.
constexpr int64_t kNodeCost = 8;

// Blocks follow from the graph alone, and their sums are added in order, so the bits do not depend
// on the threads.
int64_t block_count(const Csr& graph) {
  constexpr int64_t kBlockCost = 1 << 13, kMostBlocks = 1 << 12;
  return std::clamp<int64_t>((graph.edges + kNodeCost * graph.targets) / kBlockCost, 1,
                             kMostBlocks);
}

// Of a sample of the rows, those that take another number of steps than the row before.
double uneven_share(const Csr& graph) {
  const int64_t samples = std::min<int64_t>(graph.targets / 8, 256);
  const auto steps = [&](int64_t row) { return (graph.edges_of(row).size() - 1) / 4; };
  int64_t uneven = 0;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const int64_t row = graph.targets * sample / samples;
    uneven += steps(row) != steps(row + 1);
  }
  // The number of rows whose lengths a branch predictor can remember.
  constexpr double kLearnedRows = 4000;
  return uneven / (samples + 1.0) * graph.targets / (graph.targets + kLearnedRows);
}

struct Sums {
  double change = 0, stranded = 0;  // the rank of nodes without a way out
};

struct Progress {
  int64_t sweeps;
  Sums sums;
};

struct Sweep {
  const PageRank& job;
  const double* share;  // 1 / a node's outgoing weight, or 0
  const double* sent;   // rank * share
  double* next_sent;
  double stranded;

  template <int Step, bool Weighted>
  Sums over(Range rows) const {
    const PageRank local = job;
    const int32_t* const col = local.graph.col.words;
    const auto message = [&](int64_t edge) {
      return Weighted ? local.edge_weight[edge] * sent[col[edge * Step]] : sent[col[edge * Step]];
    };
    const double restarting = 1 - local.damping, jumping = local.damping * stranded;
    Sums sums;
    for (int64_t row = rows.begin, edge = local.graph.rowptr[row]; row < rows.end; ++row) {
      const int64_t end = local.graph.rowptr[row + 1];
      // Four at a time hides the adder's latency. The last few are masked, so that a short row has
      // no exit to mispredict.
      double parts[4] = {};
      for (; edge + 4 < end; edge += 4) {
        for (int lane = 0; lane < 4; ++lane) parts[lane] += message(edge + lane);
      }
      if (edge + 4 <= local.graph.edges) [[likely]] {
        static constexpr double kMask[8] = {1, 1, 1, 1, 0, 0, 0, 0};
        const double* const mask = kMask + 4 - (end - edge);
        for (int lane = 0; lane < 4; ++lane) parts[lane] += mask[lane] * message(edge + lane);
      } else {
        for (; edge < end; ++edge) parts[0] += message(edge);
      }
      edge = end;

      const double rank = local.damping * ((parts[0] + parts[1]) + (parts[2] + parts[3])) +
                          (jumping * *local.dangling[row] + restarting * *local.restart[row]);
      sums.change += std::abs(rank - local.rank[row]);
      if (share[row] == 0) sums.stranded += rank;
      local.rank[row] = rank;
      next_sent[row] = rank * share[row];
    }
    return sums;
  }

  Sums operator()(Range rows) const {
    if (job.graph.col.step == 1)
      return job.edge_weight ? over<1, true>(rows) : over<1, false>(rows);
    return job.edge_weight ? over<2, true>(rows) : over<2, false>(rows);
  }
};

}  // namespace

Plan plan_pagerank(const Csr& graph, int64_t iterations, const Machine& machine,
                   const Terms& prices, const Reuse& line_reuse) {
  const double nodes = graph.targets, edges = graph.edges;
  const auto misses = [&](double cache_bytes) {
    return line_reuse.misses(edges, kCacheShare * cache_bytes / kCacheLine);
  };
  const double bytes = sizeof(int32_t) * (edges + nodes) + 4 * sizeof(double) * nodes;
  const double cached = kCacheShare * machine.domain_cache_bytes * machine.domains;
  const Terms sweep{.shared_line = misses(machine.core_cache_bytes),
                    .memory_line = std::max(misses(machine.domain_cache_bytes) - nodes / 8, 0.0),
                    .streamed_line = std::max(bytes - cached, 0.0) / kCacheLine,
                    .ranked_node = nodes,
                    .uneven_node = nodes * uneven_share(graph),
                    .ranked_edge = edges};
  Plan plan{Strategy::kNodes, 1, threads_for(nanoseconds(sweep, prices), machine.threads, prices)};
  plan.work = shared_among(sweep, plan.threads, block_count(graph), 2) * iterations;
  plan.work += sweep * 1.5;  // one thread sums the outgoing weights
  plan.work.call = 1;
  plan.nanoseconds = nanoseconds(plan.work, prices);
  return plan;
}

Convergence pagerank(const Cpu& cpu, const PageRank& job) {
  const Csr& graph = job.graph;
  validate(cpu, graph);
  const int64_t nodes = graph.targets, blocks = block_count(graph);
  const Buffer<double> storage(3 * nodes);
  double* const share = storage.data();
  double* const sent[2] = {share + nodes, share + 2 * nodes};

  std::fill_n(share, nodes, 0);
  for (int64_t edge = 0; edge < graph.edges; ++edge)
    share[graph.col[edge]] += job.edge_weight ? job.edge_weight[edge] : 1;
  Sums first{.change = INFINITY};
  for (int64_t node = 0; node < nodes; ++node) {
    // Starting from the restart leaves exact zeros where no walker can come.
    job.rank[node] = *job.restart[node];
    if (share[node] == 0) first.stranded += job.rank[node];
    share[node] = share[node] == 0 ? 0 : 1 / share[node];
    sent[0][node] = job.rank[node] * share[node];
  }

  std::vector<Range> rows(blocks);
  for (int64_t block = 0; block < blocks; ++block)
    rows[block] = graph.row_block(block, blocks, kNodeCost);
  std::vector<Sums> parts(blocks);
  constexpr int64_t kUsualIterations = 30;
  Team team = cpu.team(plan_pagerank(graph, kUsualIterations, cpu.machine(), prices(),
                                     Reuse(nodes >> kRanksPerLineLog2)));
  const auto goes_on = [&](const Progress& progress) {
    return progress.sweeps < job.max_iterations && progress.sums.change > job.tolerance;
  };
  Progress reached{0, first};
  while (goes_on(reached)) {
    cpu.slice.pause_if_over();
    bool slice_is_over = false;  // one task reads the clock, so that all the workers agree
    team.run([&, start = reached](Worker& worker) {
      Progress progress = start;
      do {
        const int64_t parity = progress.sweeps++ % 2;
        const Sweep sweep{job, share, sent[parity], sent[1 - parity], progress.sums.stranded};
        worker.share(blocks, [&](int64_t block) {
          parts[block] = sweep(rows[block]);
          if (block == 0) slice_is_over = cpu.slice.is_over();
        });
        progress.sums = {};
        for (const Sums& part : parts) {
          progress.sums.change += part.change;
          progress.sums.stranded += part.stranded;
        }
      } while (goes_on(progress) && !slice_is_over);
      if (worker.id() == 0) reached = progress;
    });
  }
  return {reached.sweeps, reached.sums.change};
}

}  // namespace frontgi
