#include "cuda/graph/tasks.h"

#include "programs/graph_jobs.h"

namespace frontgi::gpu {
namespace {

// A thread for each row, edge and task. A null part of `out` is left out.
__global__ void narrow_and_divide(Csr graph, TaskSizes sizes, CsrOutput out) {
  const int64_t index = thread_index();
  if (out.rowptr && index <= graph.targets) {
    require_rowptr(!is_bad_offset(graph.rowptr, index, graph.targets + 1, graph.edges));
    out.rowptr[index] = graph.rowptr[index];
  }
  if (out.col && index < graph.edges) out.col[index] = checked_source(graph, index);
  if (index < sizes.count)
    out.first_rows[index] = graph.first_row_costing(index * sizes.size + 1, 1) - 1;
}

}  // namespace

void divide_into_tasks(const Gpu& gpu, const Csr& graph, CsrOutput out) {
  const TaskSizes sizes = TaskSizes::of(graph.targets, graph.edges);
  const int64_t threads = std::max<int64_t>(
      {sizes.count, out.rowptr ? graph.targets + 1 : 0, out.col ? graph.edges : 0});
  FRONTGI_LAUNCH(gpu, Grid::of_threads(threads), narrow_and_divide, graph, sizes, out);
}

GraphTasks::GraphTasks(const Gpu& gpu, const Csr& graph) {
  const auto words = [](Ids ids) { return reinterpret_cast<const uint32_t*>(ids.words); };
  tasks_ = {TaskSizes::of(graph.targets, graph.edges),
            words(graph.rowptr),
            words(graph.col),
            graph.hints.first_rows,
            static_cast<uint32_t>(graph.targets),
            static_cast<uint32_t>(graph.sources),
            static_cast<uint32_t>(graph.edges)};
  const bool is_tiny = graph.edges <= gpu.limits.most_uncut_edges;
  if (is_tiny || graph.hints.has_no_long_row) tasks_.cut = Tasks::kUncut;

  // In a tiny graph, a task's own search takes less time than a launch.
  const int64_t offsets = graph.rowptr.step > 1 ? graph.targets + 1 : 0,
                ids = graph.col.step > 1 ? graph.edges : 0;
  if (offsets + ids == 0 && (is_tiny || tasks_.first_rows)) return;
  storage_ = {gpu, offsets + ids + tasks_.count};
  int32_t* const room = storage_.data();
  const CsrOutput out{offsets ? room : nullptr, ids ? room + offsets : nullptr, nullptr,
                      reinterpret_cast<uint32_t*>(room + offsets + ids)};
  divide_into_tasks(gpu, graph, out);
  if (out.rowptr) tasks_.rowptr = words({out.rowptr});
  if (out.col) tasks_.col = words({out.col});
  tasks_.first_rows = out.first_rows;
}

}  // namespace frontgi::gpu
