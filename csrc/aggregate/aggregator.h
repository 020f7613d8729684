// Lays one aggregation over a team, by either strategy.
#pragma once

#include "runtime/planner.h"
#include "runtime/schedule.h"
#include "simd/kernel_table.h"

namespace frontgi {

// Calls visit(tile) for near-equal runs of at most `tile_rows` rows, in whole strips where it can.
template <class Visit>
void for_each_tile(Range rows, int64_t tile_rows, const Visit& visit) {
  if (rows.size() == 0) return;
  const int64_t even = ceil_div(rows.size(), ceil_div(rows.size(), tile_rows));
  const int64_t length = std::min(round_up(even, kStripRows), tile_rows);
  for (int64_t tile = 0; tile * length < rows.size(); ++tile) visit(rows.piece(tile, length));
}

template <class T>
class Aggregator {
 public:
  using R = Real<T>;

  // The graph must have been validated.
  Aggregator(const Cpu& cpu, const Team& team, const Plan& plan, const Aggregation<T>& job,
             int64_t tile_rows)
      : kernels_(kernels_for<T>(cpu)),
        job_(job),
        prefetches_(cpu.switches.prefetch),
        plan_(plan),
        blocks_(row_blocks(team, job.graph.targets, tile_rows)),
        tile_rows_(tile_rows),
        tiles_(team, tile_rows * job.x.width),
        chunks_(hub_chunks(job.graph)),
        partial_values_(std::ssize(chunks_) * job.x.width),
        partial_winners_(job.picks_winner() ? std::ssize(chunks_) * job.x.width : 0),
        slice_size_(round_up(job.graph.sources * plan_.slice_width, kCacheLine)),
        slices_(slices_features()
                    ? std::min<int64_t>(team.domains(), ceil_div(job.x.width, plan_.slice_width)) *
                          slice_size_
                    : 0) {}

  bool slices_features() const { return plan_.strategy == Strategy::kFeatures; }

  // This worker's cache-sized buffer.
  Matrix<R> tile(const Worker& worker, int64_t rows, int64_t width) const {
    return {tiles_.of(worker), rows, width, width};
  }

  // By nodes, without a trip to memory: consume(rows, tile) runs on the core that made the tile,
  // and costs as much per row as `row_cost` edges.
  template <class Consume>
  void stream(Worker& worker, int64_t row_cost, const Consume& consume) const {
    by_nodes(worker, row_cost, [&](Range rows) {
      const Matrix<R> values = tile(worker, rows.size(), job_.x.width);
      reduce(job_, {rows, hubs(), {values}});
      consume(rows, values.read_only());
    });
  }

  // By the planned strategy, into a matrix of T or of R.
  template <class Out>
  void write(Worker& worker, Aggregated<Out> out) const {
    if (!slices_features()) {
      return by_nodes(worker, kRowCost,
                      [&](Range rows) { write_tile(worker, job_, hubs(), rows, out); });
    }
    for_each_slice_round(
        worker.domains(), job_.x.width, plan_.slice_width, [&](const SliceRound& round) {
          worker.share_per_domain(round.owners, blocks_, [&](int owner, int64_t block) {
            copy_slice(round, owner, Range{0, job_.graph.sources}.part(block, blocks_));
          });
          worker.share_per_domain(round.owners, std::ssize(chunks_), [&](int owner, int64_t chunk) {
            reduce_chunk(slice_job(round, owner), hubs().columns(round.columns(owner)), chunk);
          });
          worker.share_per_domain(round.owners, blocks_, [&](int owner, int64_t block) {
            const Range columns = round.columns(owner);
            const Aggregation<T> job = slice_job(round, owner);
            for_each_tile(
                job.graph.row_block(block, blocks_, kRowCost), tile_rows_, [&](Range rows) {
                  write_tile(worker, job, hubs().columns(columns), rows, out.columns(columns));
                });
          });
        });
  }

 private:
  // Scaling while copying saves each edge a cache line. A 16-bit copy would round the product.
  static constexpr bool kScalesSlices = std::is_same_v<T, R>;

  HubPartials<R> hubs() const {
    const int64_t count = std::ssize(chunks_), width = job_.x.width;
    return {&chunks_,
            {{partial_values_.data(), count, width, width},
             {partial_winners_.data(), count, width, width}}};
  }

  void reduce(const Aggregation<T>& job, RowTask<R> task) const {
    task.prefetch_end = prefetches_ ? job.graph.edges : 0;
    kernels_.aggregate_rows(job, task);
  }

  void reduce_chunk(const Aggregation<T>& job, const HubPartials<R>& hubs, int64_t chunk) const {
    const int64_t row = chunks_[chunk].row;
    reduce(job,
           {{row, row + 1}, hubs, hubs.partials.row_range({chunk, chunk + 1}), &chunks_[chunk]});
  }

  template <class Visit>
  void by_nodes(Worker& worker, int64_t row_cost, const Visit& visit) const {
    if (!chunks_.empty()) {
      worker.share(std::ssize(chunks_), [&](int64_t chunk) { reduce_chunk(job_, hubs(), chunk); });
    }
    worker.share(blocks_, [&](int64_t block) {
      for_each_tile(job_.graph.row_block(block, blocks_, row_cost), tile_rows_, visit);
    });
  }

  template <class Out>
  void write_tile(const Worker& worker, const Aggregation<T>& job, const HubPartials<R>& hubs,
                  Range rows, Aggregated<Out> out) const {
    out = out.row_range(rows);
    if constexpr (std::is_same_v<Out, R>) {
      reduce(job, {rows, hubs, out});
    } else {
      const Matrix<R> values = tile(worker, rows.size(), job.x.width);
      reduce(job, {rows, hubs, {values, out.winner}});
      kernels_.narrow(values.read_only(), out.values);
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

  const Kernels<T>& kernels_;
  const Aggregation<T> job_;
  const bool prefetches_;
  const Plan plan_;
  const int64_t blocks_, tile_rows_;
  const PerWorker<R> tiles_;
  const std::vector<HubChunk> chunks_;
  const Buffer<R> partial_values_;
  const Buffer<int32_t> partial_winners_;
  const int64_t slice_size_;
  const Buffer<T> slices_;
};

}  // namespace frontgi
