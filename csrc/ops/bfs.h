#pragma once

#include "ops/on_cpu.h"
#include "traverse/bfs.h"

namespace frontgi::ops {

// A row of the first CSR lists a node's successors, and of the second its predecessors.
#define FRONTGI_BFS_SCHEMA \
  "Tensor rowptr, Tensor col, Tensor? t_rowptr, Tensor? t_col, Tensor source, int? max_depth"

struct BfsArguments {
  CsrArguments forward;
  OptionalTensor t_rowptr, t_col;
  Tensor source;
  std::optional<int64_t> max_depth;

  std::pair<Tensor, BreadthFirstReport> run(const Cpu& cpu, int threads, const Terms& prices) {
    require_value(t_rowptr.has_value() == t_col.has_value(),
                  "t_rowptr and t_col must be given together");
    require_value(max_depth.value_or(0) >= 0, "max_depth must not be negative, but it is ",
                  max_depth.value_or(0));
    forward = cpu_graph(forward.rowptr, forward.col);
    const CsrArguments backward = t_rowptr ? cpu_graph(*t_rowptr, *t_col) : forward;
    const int64_t nodes = forward.targets();
    require(backward.targets() == nodes, "t_rowptr must be as long as rowptr");
    source = id_vector("source", source, forward.rowptr);

    const Tensor hops = allocate(source, {nodes}, ScalarType::Long);
    const BreadthFirst job{.successors = forward.view(nodes),
                           .predecessors = t_rowptr ? backward.view(nodes) : Csr{},
                           .starts = ids(source),
                           .start_count = source.size(0),
                           .max_depth = max_depth.value_or(INT64_MAX),
                           .hops = pointer<int64_t>(hops)};
    return {hops, bfs(cpu, job, threads, prices)};
  }
};

inline constexpr char kBfsSchema[] = "_bfs(" FRONTGI_BFS_SCHEMA ") -> Tensor";

inline Tensor bfs_op(Tensor rowptr, Tensor col, OptionalTensor t_rowptr, OptionalTensor t_col,
                     Tensor source, std::optional<int64_t> max_depth) {
  const Cpu cpu = calling_thread();
  return BfsArguments{{rowptr, col}, t_rowptr, t_col, source, max_depth}
      .run(cpu, cpu.usable_threads(), prices())
      .first;
}

}  // namespace frontgi::ops
