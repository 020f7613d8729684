#pragma once

#include <tuple>

#include "ops/arguments.h"
#include "programs/graph_jobs.h"

namespace frontgi::ops {

inline CsrOutput csr_output(const Tensor& rowptr, const Tensor& col, const Tensor& origin,
                            bool with_tasks) {
  return {pointer<int32_t>(rowptr), pointer<int32_t>(col),
          origin.numel() ? pointer<int32_t>(origin) : nullptr,
          with_tasks ? tasks_behind(rowptr) : nullptr};
}

struct CsrTensors {
  bool with_tasks;
  Tensor rowptr, col, origin;

  template <class Device>
  CsrTensors(const Device&, const Tensor& like, int64_t rows, int64_t edges, bool with_origin)
      : with_tasks(Device::kIsGpu),
        rowptr(with_tasks ? allocate_with_tasks(like, rows, edges, false)
                          : allocate(like, {rows + 1}, ScalarType::Int)),
        col(allocate(like, {edges}, ScalarType::Int)),
        origin(allocate(like, {with_origin ? edges : 0}, ScalarType::Int)) {}

  CsrOutput view() const { return csr_output(rowptr, col, origin, with_tasks); }
};

// It may replace edge_index by a copy that the kernels can read.
inline EdgeList checked_edge_list(Tensor& edge_index, int64_t sources, int64_t targets,
                                  bool reverse) {
  const ScalarType type = edge_index.scalar_type();
  const bool short_ids =
      type == ScalarType::Byte || type == ScalarType::Char || type == ScalarType::Short;
  require_value(short_ids || type == ScalarType::Int || type == ScalarType::Long,
                "edge_index must be of an integer type, but it is ", type);
  require_value(edge_index.dim() == 2 && edge_index.size(0) == 2,
                "edge_index must have shape [2, edges], but it has ", Shape{edge_index});
  const int64_t edges = edge_index.size(1);
  require_value(edges <= kMaxCount, "edge_index has ", edges, " edges, but the limit is ",
                kMaxCount);

  edge_index = readable(edge_index, short_ids ? ScalarType::Int : type);
  const Ids first = ids(edge_index),
            second{first.words + edge_index.stride(0) * first.step, first.step};
  return {reverse ? second : first, reverse ? first : second, targets, sources, edges};
}

inline constexpr char kBuildCsrSchema[] =
    "build_csr(Tensor edge_index, Tensor sources, Tensor targets, bool reverse, bool with_edge_id)"
    " -> (Tensor rowptr, Tensor col, Tensor edge_id)";

template <class Device>
std::tuple<Tensor, Tensor, Tensor> build_csr_op(Tensor edge_index, Tensor sources, Tensor targets,
                                                bool reverse, bool with_edge_id) {
  const Device device(edge_index);
  const EdgeList list = checked_edge_list(edge_index, node_count("sources", sources),
                                          node_count("targets", targets), reverse);
  const CsrTensors out(device, edge_index, list.targets, list.edges, with_edge_id);
  build_csr(device, list, out.view());
  return {out.rowptr, out.col, out.origin};
}

inline constexpr char kTransposeCsrSchema[] =
    "transpose_csr(Tensor rowptr, Tensor col, Tensor sources, bool with_position)"
    " -> (Tensor t_rowptr, Tensor t_col, Tensor t_position)";

template <class Device>
std::tuple<Tensor, Tensor, Tensor> transpose_csr_op(Tensor rowptr, Tensor col, Tensor sources,
                                                    bool with_position) {
  const Device device(rowptr);
  CsrArguments arguments{rowptr, col};
  arguments.check(rowptr);
  const Csr graph = arguments.view(node_count("sources", sources));
  const CsrTensors out(device, rowptr, graph.sources, graph.edges, with_position);
  transpose_csr(device, graph, out.view());
  return {out.rowptr, out.col, out.origin};
}

}  // namespace frontgi::ops
