// Walks one aggregation by either strategy, into memory or into a tile for the update.
#pragma once

#include "aggregate/aggregate_kernels.h"
#include "simd/conversions.h"
#include "walk/walker.h"

namespace frontgi {

template <class T>
class Aggregator {
 public:
  using R = Real<T>;

  // The graph must have been validated.
  Aggregator(const Cpu& cpu, const Team& team, const Plan& plan, const Aggregation<T>& job,
             Tiling tiling)
      : kernels_(cpu.kernels<AggregateKernels<T>>()),
        conversions_(cpu.kernels<Conversions<T>>()),
        job_(job),
        plan_(plan),
        held_slices_(slices_features() ? std::min<int64_t>(team.domains(),
                                                           ceil_div(job.x.width, plan.slice_width))
                                       : 0),
        walker_(cpu, team, job.graph, tiling, slices_features() ? plan.slice_width : job.x.width,
                std::max<int64_t>(held_slices_, 1)),
        tiles_(team, tiling.rows * job.x.width),
        slice_size_(round_up(job.graph.sources * plan.slice_width, kCacheLine)),
        slices_(held_slices_ * slice_size_) {}

  bool slices_features() const { return plan_.strategy == Strategy::kFeatures; }

  // This worker's cache-sized buffer.
  Matrix<R> tile(const Worker& worker, int64_t rows, int64_t width) const {
    return {tiles_.of(worker), rows, width, width};
  }

  // By nodes, without a trip to memory: consume(rows, tile) runs on the core that made the tile,
  // and costs as much per row as `row_cost` edges.
  template <class Consume>
  void stream(Worker& worker, int64_t row_cost, const Consume& consume) const {
    walker_.share(worker, row_cost, [&](const RowTask& task) {
      const Matrix<R> values = tile(worker, task.rows.size(), job_.x.width);
      kernels_.aggregate(job_, task, {values});
      if (!task.is_chunk()) consume(task.rows, values.read_only());
    });
  }

  // Writes the aggregate by the planned strategy, into a matrix of T or of R.
  template <class Out>
  void write(Worker& worker, Sink<Out> out) const {
    if (!slices_features()) {
      return walker_.share(worker, kRowCost,
                           [&](const RowTask& task) { write_task(worker, job_, task, out); });
    }
    const int64_t blocks = walker_.blocks();
    for_each_slice_round(
        worker.domains(), job_.x.width, plan_.slice_width, [&](const SliceRound& round) {
          worker.share_per_domain(round.owners, blocks, [&](int owner, int64_t block) {
            copy_slice(round, owner, Range{0, job_.graph.sources}.part(block, blocks));
          });
          worker.share_per_domain(round.owners, walker_.chunks(), [&](int owner, int64_t chunk) {
            kernels_.aggregate(slice_job(round, owner), walker_.chunk_task(chunk, owner), {});
          });
          worker.share_per_domain(round.owners, blocks, [&](int owner, int64_t block) {
            const Aggregation<T> job = slice_job(round, owner);
            walker_.for_each_task(block, kRowCost, owner, [&](const RowTask& task) {
              write_task(worker, job, task, out.columns(round.columns(owner)));
            });
          });
        });
  }

 private:
  // Scaling while copying saves each edge a cache line. A 16-bit copy would round the product.
  static constexpr bool kScalesSlices = std::is_same_v<T, R>;

  template <class Out>
  void write_task(const Worker& worker, const Aggregation<T>& job, const RowTask& task,
                  Sink<Out> out) const {
    out = out.row_range(task.rows);
    if constexpr (std::is_same_v<Out, R>) {
      kernels_.aggregate(job, task, out);
    } else {
      const Matrix<R> values = tile(worker, task.rows.size(), job.x.width);
      kernels_.aggregate(job, task, {values, out.winner});
      if (!task.is_chunk()) conversions_.narrow(values.read_only(), out.values);
    }
  }

  // A slice is copied because, left in place, its rows would fall in a fraction of the cache's
  // sets.
  Matrix<T> slice(const SliceRound& round, int owner) const {
    return {slices_.data() + owner * slice_size_, job_.graph.sources, round.columns(owner).size(),
            plan_.slice_width};
  }

  void copy_slice(const SliceRound& round, int owner, Range rows) const {
    kernels_.copy_slice(
        job_.x.columns(round.columns(owner)).row_range(rows),
        kScalesSlices && job_.source_scale ? job_.source_scale + rows.begin : nullptr,
        slice(round, owner).row_range(rows));
  }

  Aggregation<T> slice_job(const SliceRound& round, int owner) const {
    Aggregation<T> job = job_.columns(round.columns(owner));
    job.x = slice(round, owner).read_only();
    if (kScalesSlices) job.source_scale = nullptr;
    return job;
  }

  const AggregateKernels<T>& kernels_;
  const Conversions<T>& conversions_;
  const Aggregation<T> job_;
  const Plan plan_;
  const int64_t held_slices_;
  const Walker walker_;
  const PerWorker<R> tiles_;
  const int64_t slice_size_;
  const Buffer<T> slices_;
};

}  // namespace frontgi
