// Replays an aggregation's rows through one LRU cache per domain. The library's own planner, blocks
// and task queues drive simulated cores, which take turns so that they all advance together.

#include <functional>
#include <numeric>

#include "runtime/planner.h"
#include "runtime/schedule.h"

namespace frontgi {
namespace {

// Of rows, or pieces of rows, all of one size. The list is circular, through a head after the keys.
class Lru {
 public:
  Lru(int32_t keys, int64_t capacity) : links_(keys + 1, {-1, -1}), head_(keys), room_(capacity) {
    links_[head_] = {head_, head_};
  }

  bool misses(int32_t key) {
    const bool missed = links_[key].older < 0;
    if (!missed) {
      unlink(key);
    } else if (--room_ < 0) {
      unlink(links_[head_].newer);
    }
    links_[key] = {links_[head_].older, head_};
    links_[links_[head_].older].newer = key;
    links_[head_].older = key;
    return missed;
  }

 private:
  struct Link {
    int32_t older, newer;
  };

  void unlink(int32_t key) {
    links_[links_[key].older].newer = links_[key].newer;
    links_[links_[key].newer].older = links_[key].older;
    links_[key].older = -1;
  }

  std::vector<Link> links_;
  int32_t head_;
  int64_t room_;
};

struct Rows {
  Range range;
  int slice = 0;
};
using Scheduler = std::function<std::optional<Rows>(int core)>;

class Simulation {
 public:
  Simulation(const Csr& graph, const Team& team, int64_t capacity, int slices)
      : graph_(graph),
        team_(team),
        caches_(team.domains(), Lru(slices * graph.sources + graph.targets, capacity)) {}

  // Reads each row once, as a slice's copy does, or gathers it. Returns the reads that missed.
  double run(const Scheduler& next_rows, bool gathers) {
    struct Core {
      Rows rows;
      int64_t edge = 0;
      bool done = false;
    };
    std::vector<Core> cores(team_.size());
    double misses = 0;
    for (int busy = team_.size(); busy > 0;) {
      for (int id = 0; id < team_.size(); ++id) {
        Core& core = cores[id];
        Range& rows = core.rows.range;
        while (!core.done && rows.size() == 0) {
          const auto next = next_rows(id);
          busy -= core.done = !next;
          core.rows = next.value_or(Rows{});
          core.edge = graph_.rowptr[rows.begin];
        }
        if (core.done) continue;
        Lru& cache = caches_[team_.domain_of(id)];
        const int64_t first_key = graph_.targets + core.rows.slice * graph_.sources;
        if (!gathers) {
          misses += cache.misses(first_key + rows.begin++);
        } else if (core.edge < graph_.rowptr[rows.begin + 1]) {
          misses += cache.misses(first_key + graph_.col[core.edge++]);
        } else {
          cache.misses(rows.begin++);  // the output passes through the cache too
        }
      }
    }
    return misses;
  }

 private:
  const Csr graph_;
  const Team& team_;
  std::vector<Lru> caches_;
};

}  // namespace

// Fills `result` with the lines missed under a static and a dynamic OpenMP loop, by nodes and by
// features; with the model's figures for the last two; and with the slice width.
extern "C" void simulate(const int32_t* rowptr, const int32_t* col, int64_t nodes, int64_t width,
                         int domains, int cores, int64_t cache_bytes, double* result) {
  const Csr graph{{rowptr}, {col}, nodes, nodes, rowptr[nodes]};
  const Machine machine{domains, domains * cores, cache_bytes, 1 << 20, 32};
  const Workload job{graph, width, sizeof(float)};
  Team team(machine.threads, std::vector(domains, CpuList(cores)), false);
  const int64_t row_bytes = width * sizeof(float);
  const int64_t blocks = row_blocks(team, nodes, tile_rows(row_bytes, 1));
  const double row_lines = 1.0 * row_bytes / kCacheLine;

  const auto whole_rows = [&](const Scheduler& scheduler) {
    return row_lines * Simulation(graph, team, cache_bytes / row_bytes, 1).run(scheduler, true);
  };
  const Scheduler dealt_blocks = [&](int core) -> std::optional<Rows> {
    const auto task = team.take(core);
    if (!task) return std::nullopt;
    return Rows{graph.row_block(task->index, blocks, kRowCost)};
  };

  // Unpinned, neighbouring threads are in different domains.
  std::vector<bool> started(team.size());
  result[0] = whole_rows([&](int core) -> std::optional<Rows> {
    if (started[core]) return std::nullopt;
    started[core] = true;
    return Rows{Range{0, nodes}.part(core % cores * domains + core / cores, team.size())};
  });
  constexpr int64_t kChunkRows = 16;
  int64_t chunk = 0;
  result[1] = whole_rows([&](int) -> std::optional<Rows> {
    if (chunk * kChunkRows >= nodes) return std::nullopt;
    return Rows{Range{0, nodes}.piece(chunk++, kChunkRows)};
  });
  team.deal(blocks);
  result[2] = whole_rows(dealt_blocks);

  Switches forced;
  forced.strategy = Strategy::kFeatures;
  const Plan sliced = choose_plan(job, machine, prices(), forced);
  const int64_t piece_bytes = sliced.slice_width * sizeof(float);
  const double piece_lines = 1.0 * piece_bytes / kCacheLine;
  result[3] = 0;
  for_each_slice_round(domains, width, sliced.slice_width, [&](const SliceRound& round) {
    Simulation simulation(graph, team, cache_bytes / piece_bytes, round.owners);
    for (const bool gathers : {false, true}) {
      team.deal_per_domain(round.owners, blocks);
      const auto next_rows = [&](int core) -> std::optional<Rows> {
        const auto task = team.take(core);
        if (!task) return std::nullopt;
        return Rows{gathers ? graph.row_block(task->index, blocks, kRowCost)
                            : Range{0, nodes}.part(task->index, blocks),
                    task->owner};
      };
      result[3] += piece_lines * simulation.run(next_rows, gathers);
    }
  });

  const Reuse reuse = sample_reuse(job, machine);
  result[4] = row_lines * domain_misses(job, {Strategy::kNodes, width, 0}, machine, reuse);
  result[5] = piece_lines * domain_misses(job, sliced, machine, reuse);
  result[6] = sliced.slice_width;
}

}  // namespace frontgi
