// Lays the rows of a graph over a team: hubs' chunks first, then blocks of rows of equal cost, each
// cut into tiles that fit the core's cache.
#pragma once

#include "runtime/cpu.h"
#include "runtime/schedule.h"
#include "walk/hubs.h"

namespace frontgi {

struct Tiling {
  int64_t rows, granule;

  template <class T, class Job>
  static Tiling of(const Job& job) {
    return {tile_rows(job.width() * sizeof(T), 1), 1};
  }
};

class Walker {
 public:
  // The graph must have been validated. `walks` of this width may be under way at once.
  Walker(const Cpu& cpu, const Team& team, const Csr& graph, Tiling tiling, int64_t width,
         int64_t walks = 1)
      : graph_(graph),
        tiling_(tiling),
        width_(width),
        prefetch_end_(cpu.switches.prefetch ? graph.edges : 0),
        blocks_(row_blocks(team, graph.targets, tiling.rows)),
        chunks_(hub_chunks(graph)),
        states_(walks * chunks() * HubStates::chunk_bytes(width)) {}

  int64_t blocks() const { return blocks_; }
  int64_t chunks() const { return std::ssize(chunks_); }

  RowTask chunk_task(int64_t chunk, int walk = 0) const {
    return {{chunks_[chunk].row, chunks_[chunk].row + 1}, hubs(walk), prefetch_end_, chunk};
  }

  RowTask row_task(Range rows, int walk = 0) const { return {rows, hubs(walk), prefetch_end_}; }

  // visit(task) for each tile of a block, where a row costs as much as `row_cost` edges.
  template <class Visit>
  void for_each_task(int64_t block, int64_t row_cost, int walk, const Visit& visit) const {
    for_each_tile(graph_.row_block(block, blocks_, row_cost), tiling_.rows, tiling_.granule,
                  [&](Range rows) { visit(row_task(rows, walk)); });
  }

  // visit(task) for the hubs' chunks, which must be done before any of their rows.
  template <class Visit>
  void share_hubs(Worker& worker, const Visit& visit) const {
    if (chunks() > 0) worker.share(chunks(), [&](int64_t chunk) { visit(chunk_task(chunk)); });
  }

  // One whole walk, as this worker's part of it: visit(task) for chunks and tiles alike.
  template <class Visit>
  void share(Worker& worker, int64_t row_cost, const Visit& visit) const {
    share_hubs(worker, visit);
    worker.share(blocks_, [&](int64_t block) { for_each_task(block, row_cost, 0, visit); });
  }

 private:
  HubStates hubs(int walk) const {
    return {&chunks_, states_.data() + walk * chunks() * HubStates::chunk_bytes(width_), width_};
  }

  const Csr graph_;
  const Tiling tiling_;
  const int64_t width_, prefetch_end_, blocks_;
  const std::vector<HubChunk> chunks_;
  const Buffer<std::byte> states_;
};

// Runs a program's kernel over the whole of a validated graph.
template <class Job, class Out>
void walk(const Cpu& cpu, const Job& job, WalkKernel<Job, Out> kernel, Sink<Out> out,
          double cycles_per_edge) {
  Team team = cpu.team((job.graph.edges + kRowCost * job.graph.targets) * cycles_per_edge);
  const Walker walker(cpu, team, job.graph, Tiling::of<Out>(job), job.width());
  team.run([&](Worker& worker) {
    walker.share(worker, kRowCost,
                 [&](const RowTask& task) { kernel(job, task, out.row_range(task.rows)); });
  });
}

}  // namespace frontgi
