// The conversions of a graph that only a GPU has.
#pragma once

#include "cuda/ops/cuda_device.h"
#include "ops/build_csr.h"

namespace frontgi::ops {

inline std::vector<Tensor> convert_graph_op(Tensor indices, OptionalTensor rowptr, int64_t sources,
                                            int64_t targets, bool reverse, bool with_edge_id,
                                            bool with_transpose, bool with_position, bool may_wait,
                                            std::vector<Tensor> earlier) {
  const CudaDevice device(indices);
  require_node_count("sources", sources);
  require_node_count("targets", targets);
  Conversion job{.list = {}, .may_wait = may_wait};
  if (rowptr) {
    CsrArguments graph{*rowptr, indices};
    graph.check(indices);
    rowptr = graph.rowptr, indices = graph.col;
    job.list = {ids(indices), {}, graph.targets(), sources, graph.edges()};
    job.rowptr = ids(*rowptr);
  } else {
    job.list = checked_edge_list(indices, sources, targets, reverse);
  }
  const int64_t edges = job.list.edges;
  const bool keeps_ids = earlier.empty() && !is_converted_in_one_launch(device, job.list);
  const CsrTensors by_target(device, indices, job.list.targets, edges, with_edge_id);
  const Tensor absent = allocate(indices, {0}, ScalarType::Int);
  std::vector<Tensor> parts{by_target.rowptr,
                            by_target.col,
                            by_target.origin,
                            absent,
                            absent,
                            absent,
                            keeps_ids ? allocate(indices, {2 * edges}, ScalarType::Int) : absent};
  if (with_transpose) {
    const CsrTensors by_source(device, indices, sources, edges, with_position);
    parts[3] = by_source.rowptr, parts[4] = by_source.col, parts[5] = by_source.origin;
  }
  const auto writing_to = [&](const std::vector<Tensor>& all) {
    Conversion directed = job;
    directed.by_target = csr_output(all[0], all[1], all[2], true);
    if (with_transpose) directed.by_source = csr_output(all[3], all[4], all[5], true);
    directed.ids = all[6].numel() ? pointer<int32_t>(all[6]) : nullptr;
    return directed;
  };
  if (earlier.empty()) return convert_graph(device, writing_to(parts)), parts;

  require(earlier.size() == parts.size(), "earlier must be a whole conversion");
  for (size_t part = 0; part < parts.size(); ++part) {
    const Tensor& then = earlier[part];
    require(
        then.device() == indices.device() && then.scalar_type() == ScalarType::Int &&
            then.is_contiguous() && then.numel() == (part < 6 ? parts[part].numel() : 2 * edges) &&
            (part % 3 > 0 || part == 6 || !then.numel() || hints_behind(then, edges).first_rows),
        "earlier must be a conversion with the same sizes and options");
  }
  convert_again(device, writing_to(parts), writing_to(earlier));
  return parts;
}

inline std::tuple<Tensor, Tensor> with_tasks_op(Tensor rowptr, Tensor col, int64_t sources,
                                                int64_t longest_row) {
  const CudaDevice device(rowptr);
  CsrArguments arguments{rowptr, col};
  arguments.check(rowptr);
  const Csr graph = arguments.view(sources);
  const bool has_no_long_row = longest_row <= TaskSizes::of(graph.targets, graph.edges).cut;
  const Tensor offsets = allocate_with_tasks(rowptr, graph.targets, graph.edges, has_no_long_row),
               narrowed = allocate(col, {graph.col.step > 1 ? graph.edges : 0}, ScalarType::Int);
  divide_into_tasks(
      device, graph,
      {pointer<int32_t>(offsets), narrowed.numel() ? pointer<int32_t>(narrowed) : nullptr, nullptr,
       tasks_behind(offsets)});
  return {offsets, narrowed};
}

}  // namespace frontgi::ops
