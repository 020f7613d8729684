// A graph's conversion in both directions, on the CPU. cuda/ops/convert_graph.h has a GPU's.
#pragma once

#include "graph/validate.h"
#include "ops/build_csr.h"
#include "ops/cpu_device.h"
#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

namespace frontgi::ops {

// Whether `now` still holds what `copy` does, from its entry `first` on.
inline bool still_holds(const Cpu& cpu, Ids now, int64_t count, const Tensor& copy, int64_t first) {
  require(copy.is_cpu() && copy.scalar_type() == ScalarType::Int && copy.is_contiguous(),
          "earlier must be a conversion with the same options");
  return copy.numel() >= first + count &&
         are_equal(cpu, now, pointer<const int32_t>(copy) + first, count);
}

// Copies ids as int32. They have been validated, and so fit.
inline void copy_ids(const Cpu& cpu, Ids ids, int64_t count, int32_t* copy) {
  Team team = cpu.team(count);
  team.share(team.task_count(), [&](int64_t task) {
    const Range part = Range{0, count}.part(task, team.task_count());
    for (int64_t at = part.begin; at < part.end; ++at) copy[at] = ids.unchecked(at);
  });
}

// The last part is a copy of the two vectors of ids that it was given. If `earlier` has an equal
// one, that conversion is the result.
inline std::vector<Tensor> cpu_convert_graph_op(Tensor indices, OptionalTensor rowptr,
                                                int64_t sources, int64_t targets, bool reverse,
                                                bool with_edge_id, bool with_transpose,
                                                bool with_position, bool /* may_wait */,
                                                std::vector<Tensor> earlier) {
  const CpuDevice cpu(indices);
  require_node_count("sources", sources);
  require_node_count("targets", targets);
  require(earlier.empty() || earlier.size() == 7, "earlier must be a whole conversion");
  const Tensor absent = allocate(indices, {0}, ScalarType::Int);
  CsrArguments by_target{rowptr.value_or(absent), indices};
  EdgeList list{};
  if (rowptr) {
    by_target.check(indices);
    list = {ids(by_target.col), ids(by_target.rowptr), by_target.targets(), sources,
            by_target.edges()};
  } else {
    list = checked_edge_list(indices, sources, targets, reverse);
  }
  const int64_t edges = list.edges, others = rowptr ? list.targets + 1 : edges;
  if (!earlier.empty() && earlier[6].numel() == edges + others &&
      still_holds(cpu, list.source, edges, earlier[6], 0) &&
      still_holds(cpu, list.target, others, earlier[6], edges)) {
    return earlier;
  }

  std::vector<Tensor> parts(7, absent);
  if (!rowptr) {
    const CsrTensors made(cpu, indices, list.targets, edges, with_edge_id);
    build_csr(cpu, list, made.view());
    by_target = {made.rowptr, made.col}, parts[2] = made.origin;
  }
  parts[0] = by_target.rowptr, parts[1] = by_target.col;
  if (with_transpose) {
    const CsrTensors made(cpu, indices, sources, edges, with_position);
    transpose_csr(cpu, by_target.view(sources), made.view());
    parts[3] = made.rowptr, parts[4] = made.col, parts[5] = made.origin;
  }
  parts[6] = allocate(indices, {edges + others}, ScalarType::Int);
  copy_ids(cpu, list.source, edges, pointer<int32_t>(parts[6]));
  copy_ids(cpu, list.target, others, pointer<int32_t>(parts[6]) + edges);
  return parts;
}

}  // namespace frontgi::ops
