#pragma once

#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

struct PageRank {
  Csr graph;
  const double* edge_weight;  // may be null
  // Where a walker restarts, and where it goes from a node without a way out. Each sums to 1.
  Matrix<const double> restart, dangling;  // one column, whose stride is 0 if it is uniform
  double damping, tolerance;
  int64_t max_iterations;
  double* rank;
};

struct Convergence {
  int64_t iterations;
  double change;  // in the last of them, summed over the nodes
};

Convergence pagerank(const Cpu& cpu, const PageRank& job);

// The plan for this many iterations. The graph must have been validated.
Plan plan_pagerank(const Csr& graph, int64_t iterations, const Machine& machine,
                   const Terms& prices, const Reuse& line_reuse);

// Eight ranks share a cache line.
inline constexpr int kRanksPerLineLog2 = 3;

}  // namespace frontgi
