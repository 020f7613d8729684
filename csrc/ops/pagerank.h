#pragma once

#include <tuple>

#include "ops/on_cpu.h"
#include "traverse/pagerank.h"

namespace frontgi::ops {

// `restart` and `dangling` have one entry for each node, or one for all.
inline constexpr char kPageRankSchema[] =
    "_pagerank(Tensor rowptr, Tensor col, Tensor? edge_weight, Tensor restart, Tensor dangling, "
    "float damping, float tol, int max_iter) -> (Tensor rank, int iterations, float change)";

inline std::tuple<Tensor, int64_t, double> pagerank_op(Tensor rowptr, Tensor col,
                                                       OptionalTensor edge_weight, Tensor restart,
                                                       Tensor dangling, double damping,
                                                       double tolerance, int64_t max_iterations) {
  const CsrArguments graph = cpu_graph(rowptr, col);
  const int64_t nodes = graph.targets();
  edge_weight = factors("edge_weight", edge_weight, rowptr, graph.edges(), ScalarType::Double);
  const auto column = [&](const char* name, Tensor& values) {
    values = double_vector(name, values, values.numel() == 1 ? 1 : nodes);
    return Matrix<const double>{pointer<double>(values), nodes, 1, values.numel() > 1};
  };

  const Tensor rank = allocate(rowptr, {nodes}, ScalarType::Double);
  const auto [iterations, change] =
      pagerank(calling_thread(), {graph.view(nodes), pointer<const double>(edge_weight),
                                  column("restart", restart), column("dangling", dangling), damping,
                                  tolerance, max_iterations, pointer<double>(rank)});
  return {rank, iterations, change};
}

}  // namespace frontgi::ops
