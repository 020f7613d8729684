#include "aggregate/aggregator.h"
#include "graph/validate.h"
#include "programs/dense_jobs.h"
#include "runtime/cpu.h"
#include "update/sparse.h"
#include "update/tile_updater.h"

namespace frontgi {
namespace {

// For rows that all cost the same. Blocks begin at whole strips.
template <class Visit>
void share_tiles(Worker& worker, const Team& team, int64_t rows, int64_t tile_rows,
                 const Visit& visit) {
  const int64_t block_rows = round_up(
      std::max(ceil_div(rows, team.task_count()), std::min(tile_rows, ceil_div(rows, team.size()))),
      kStripRows);
  worker.share(ceil_div(rows, block_rows), [&](int64_t block) {
    for_each_tile(Range{0, rows}.piece(block, block_rows), tile_rows, kStripRows, visit);
  });
}

template <class T>
Workload workload(const Cpu& cpu, const Csr& graph, int64_t width, bool scaled,
                  const Update<T>& update, Matrix<T> out) {
  return {graph,
          width,
          sizeof(T),
          scaled,
          out.width,
          multiply_adds_per_row(update),
          update.first.weight.outputs + update.second.weight.outputs,
          GemmKernels<T>::of(cpu).inputs_per_word};
}

}  // namespace

template <class T>
void update(const Cpu& cpu, Matrix<const T> x, const Dense<T>& dense, Matrix<T> out) {
  if (out.rows == 0 || out.width == 0) return;
  if constexpr (std::is_same_v<T, Real<T>>) {
    if (try_sparse_update(cpu, x, dense, out)) return;
  }
  const Update<T> layers{dense};
  const Csr no_edges{.rowptr = {}, .col = {}, .targets = x.rows, .sources = x.rows};
  Team team = cpu.team(cpu.plan(workload(cpu, no_edges, dense.depth(), false, layers, out)));
  const TileUpdater<T> updater(cpu, team, layers, out);

  team.run([&](Worker& worker) {
    updater.pack(worker);
    share_tiles(worker, team, x.rows, updater.tile_rows(),
                [&](Range rows) { updater.apply(worker, rows, x.row_range(rows), x); });
  });
}

template <class T>
void aggregate_update(const Cpu& cpu, const Aggregation<T>& job, const Update<T>& update,
                      Matrix<T> out) {
  using R = Real<T>;
  validate(cpu, job.graph);
  if (out.rows == 0 || out.width == 0) return;
  const auto copy_rows = cpu.kernels<Conversions<R>>().widen;
  const double row_cycles = multiply_adds_per_row(update) / kMultiplyAddsPerCycle;
  const Workload work =
      workload(cpu, job.graph, job.x.width, job.source_scale != nullptr, update, out);
  const Plan plan = cpu.plan(work);
  Team team = cpu.team(plan);
  const TileUpdater<T> updater(cpu, team, update, out);
  const Aggregator<T> aggregator(cpu, team, plan, job, {updater.tile_rows(), kStripRows});
  const int64_t width = job.x.width;

  if (!aggregator.slices_features()) {
    const auto row_cost = static_cast<int64_t>(1 + row_cycles / (4 + width / 4.0));
    return team.run([&](Worker& worker) {
      updater.pack(worker);
      aggregator.stream(worker, row_cost, [&](Range rows, Matrix<const R> tile) {
        updater.apply(worker, rows, tile, job.x);
      });
    });
  }

  const bool in_place = joins_in_place(work);
  const Buffer<R> storage(in_place ? 0 : out.rows * width);
  const Matrix<R> joined =
      in_place ? Matrix<R>{reinterpret_cast<R*>(out.data), out.rows, width, out.stride}
               : Matrix<R>{storage.data(), out.rows, width, width};
  team.run([&](Worker& worker) {
    aggregator.write(worker, Sink<R>{joined});
    updater.pack(worker);
    share_tiles(worker, team, out.rows, updater.tile_rows(), [&](Range rows) {
      const Matrix<R> tile =
          in_place ? aggregator.tile(worker, rows.size(), width) : joined.row_range(rows);
      if (in_place) copy_rows(joined.row_range(rows).read_only(), tile);
      updater.apply(worker, rows, tile.read_only(), joined.read_only());
    });
  });
}

#define FRONTGI_INSTANTIATE(T)                                                   \
  template void update(const Cpu&, Matrix<const T>, const Dense<T>&, Matrix<T>); \
  template void aggregate_update(const Cpu&, const Aggregation<T>&, const Update<T>&, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
