#pragma once

#include <tuple>

#include "ops/planning.h"
#include "traverse/bfs.h"

namespace frontgi::ops {

// A row of the first CSR lists a node's successors, and of the second its predecessors. Given a
// machine and prices, the report is a plan, then the levels, then those that went bottom-up.
inline constexpr char kBfsSchema[] =
    "_bfs(Tensor rowptr, Tensor col, Tensor? t_rowptr, Tensor? t_col, Tensor source, int? "
    "max_depth, int[] machine, Tensor? prices) -> (Tensor hops, float[] report)";

inline std::tuple<Tensor, std::vector<double>> bfs_op(Tensor rowptr, Tensor col,
                                                      OptionalTensor t_rowptr, OptionalTensor t_col,
                                                      Tensor source,
                                                      std::optional<int64_t> max_depth,
                                                      Integers machine, OptionalTensor price_list) {
  const Cpu cpu = calling_thread();
  require_value(t_rowptr.has_value() == t_col.has_value(),
                "t_rowptr and t_col must be given together");
  require_value(max_depth.value_or(0) >= 0, "max_depth must not be negative, but it is ",
                max_depth.value_or(0));
  CsrArguments forward{rowptr, col}, backward{t_rowptr.value_or(rowptr), t_col.value_or(col)};
  require(rowptr.is_cpu(), "rowptr must be on the CPU");
  forward.check(rowptr);
  backward.check(rowptr);
  const int64_t nodes = forward.targets();
  require(backward.targets() == nodes, "t_rowptr must be as long as rowptr");
  source = id_vector("source", source, rowptr);

  const Tensor hops = allocate(rowptr, {nodes}, ScalarType::Long);
  const BreadthFirst job{
      forward.view(nodes), t_rowptr ? backward.view(nodes) : Csr{}, ids(source),
      source.size(0),      max_depth.value_or(INT64_MAX),           pointer<int64_t>(hops)};
  std::vector<double> table;
  if (!price_list) {
    bfs(cpu, job, machine_of(cpu), prices());
    return {hops, table};
  }
  const BreadthFirstReport report = bfs(cpu, job, read_machine(machine), read_prices(*price_list));
  append_plan(table, {Strategy::kNodes, 1, report.threads, report.work}, 4.25 * nodes);
  table.insert(table.end(), {1.0 * report.levels, 1.0 * report.bottom_up_levels});
  return {hops, table};
}

}  // namespace frontgi::ops
