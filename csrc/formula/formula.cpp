// Runs a formula on the CPU. A thread computes a task's edges tile by tile, and stages what is to
// be scattered. It then adds those rows to the results, one lane of rows after another, each once
// the task before has left that lane.
//
// So the edges need not be sorted by any index, no number is added atomically, and each sum has the
// same order on any number of threads.

#include <bit>
#include <deque>
#include <map>
#include <numeric>

#include "formula/formula_kernels.h"
#include "graph/validate.h"
#include "runtime/turns.h"
#include "update/node_sums.h"
#include "update/packed_dense.h"
#include "update/tile_updater.h"

namespace frontgi {
namespace {

// All sizes follow from the shapes alone, since they set the order of the sums.
struct Tiling {
  int64_t tile_edges, task_edges, tasks;
  int64_t groups;  // tasks add to so many partial sums, in turn
  int64_t scatters = 0, staged_width = 0, widest_factor = 0;
  double cycles_per_edge = 0;

  template <class R>
  explicit Tiling(const Formula<R>& formula) {
    constexpr int64_t kInL1 = (24 << 10) / sizeof(R), kStaged = (128 << 10) / sizeof(R),
                      kPartials = (64 << 20) / sizeof(R);
    int64_t multiply_adds = 0;
    for (const Instruction<R>& step : formula.instructions) {
      if (is_scatter(step.op)) ++scatters, staged_width += step.a.width;
      if (step.op == Op::kOuter) widest_factor = std::max<int64_t>(widest_factor, step.b.width);
      if (step.op == Op::kOuter || step.op == Op::kProduct)
        multiply_adds += int64_t{step.a.width} * (step.b.width + step.out.width);
      cycles_per_edge += 1 + (step.a.width + step.out.width) / 8.0;
    }
    cycles_per_edge += multiply_adds / kMultiplyAddsPerCycle;

    // A large product needs enough rows to repay reading its weights, so its tile stays in L2.
    const bool multiplies = multiply_adds >= 4096;
    tile_edges =
        std::clamp<int64_t>(kInL1 / formula.tile_width / 16 * 16, multiplies ? 96 : 16, 512);
    const int64_t staged_edges = kStaged / std::max<int64_t>(staged_width, 16);
    task_edges =
        tile_edges * std::clamp<int64_t>(staged_edges / tile_edges, 1, multiplies ? 4 : 64);
    tasks = ceil_div(formula.edges, task_edges);
    const int64_t most_groups = std::clamp<int64_t>(kPartials / (multiply_adds + 1), 16, 128);
    groups = std::clamp(tasks / 8, std::clamp<int64_t>(tasks, 1, 16), most_groups);
  }
};

template <class R>
class Run {
 public:
  Run(const Cpu& cpu, const Formula<R>& formula)
      : formula_(formula),
        tiling_(formula),
        kernels_(cpu.kernels<FormulaKernels<R>>()),
        gemm_(GemmKernels<R>::of(cpu)),
        conversions_(cpu.kernels<Conversions<R>>()),
        team_(cpu.team(formula.edges * tiling_.cycles_per_edge)),
        lanes_(team_.size() == 1 ? 1 : std::min(4 * team_.size(), kMostLanes)),
        groups_(tiling_.groups),
        tile_size_(formula.tile_width * tiling_.tile_edges + kStripRows),
        scratch_(team_, tile_size_ + tiling_.tile_edges *
                                         round_up(tiling_.widest_factor, gemm_.panel_width)),
        staged_(team_, tiling_.task_edges * tiling_.staged_width),
        deliveries_(team_, tiling_.task_edges * tiling_.scatters),
        lane_ends_(team_, (kMostLanes + 1) * tiling_.scatters),
        partials_(formula.operands.size()) {
    for (const Instruction<R>& step : formula.instructions) {
      if (step.op == Op::kProduct) products_.emplace_back(cpu, team_, dense_of(step));
      if (step.op == Op::kTotal && !partials_[step.tensor])
        partials_[step.tensor].emplace(cpu, tiling_.groups, 1, step.a.width);
      if (step.op == Op::kOuter && !partials_[step.tensor]) {
        partials_[step.tensor].emplace(cpu, tiling_.groups, round_up(step.a.width, kStripRows),
                                       step.b.width);
      }
    }
  }

  void operator()() {
    std::atomic<int64_t> next_task = 0;
    team_.run([&](Worker& worker) {
      // Loops run on past a tile's last edge, where a stray subnormal number would be slow.
      std::fill_n(scratch_.of(worker), tile_size_, 0);
      for (const PackedDense<R>& product : products_) product.pack(worker);
      worker.share(team_.size(), [&](int64_t part) { clear_sums(part, team_.size()); });
      worker.share(team_.size(), [&](int64_t) {
        for (int64_t task; (task = next_task++) < tiling_.tasks;) run_task(worker, task);
      });
      for (size_t result = 0; result < partials_.size(); ++result) {
        if (partials_[result])
          partials_[result]->add_up(worker, conversions_, 0, formula_.operands[result].rows);
      }
    });
  }

 private:
  Dense<R> dense_of(const Instruction<R>& step) const {
    const Operand<R>& weight = formula_.operands[step.tensor];
    int64_t strides[] = {weight.rows.stride, weight.column_stride};
    if (step.count) std::swap(strides[0], strides[1]);
    return {.weight = {weight.rows.data, step.out.width, step.a.width, strides[0], strides[1]},
            .bias = step.other < 0 ? nullptr : formula_.operands[step.other].rows.data};
  }

  void clear_sums(int64_t part, int64_t parts) const {
    for (int64_t result = formula_.first_result; result < std::ssize(partials_); ++result) {
      const Matrix<R> rows = formula_.operands[result].rows;
      if (partials_[result]) {
        const Range groups = Range{0, tiling_.groups}.part(part, parts);
        for (int64_t group = groups.begin; group < groups.end; ++group)
          Partials<R>::cleared(partials_[result]->of(group));
      } else if (!formula_.is_written(result)) {
        const Range own = Range{0, rows.rows * rows.width}.part(part, parts);
        std::fill_n(rows.data + own.begin, own.size(), 0);
      }
    }
  }

  void run_task(const Worker& worker, int64_t task) {
    const Range edges = Range{0, formula_.edges}.piece(task, tiling_.task_edges);
    const int64_t group = task % tiling_.groups;
    groups_[group].take(task / tiling_.groups, [&] {
      for (int64_t tile = 0; tile * tiling_.tile_edges < edges.size(); ++tile)
        compute(worker, edges.piece(tile, tiling_.tile_edges), tile * tiling_.tile_edges, group);
    });
    if (tiling_.scatters == 0) return;
    for_each_scatter(worker, [&](const Instruction<R>& step, Staged staged) {
      sort_into_lanes(step, edges, staged);
    });
    for (size_t lane = 0; lane < lanes_.size(); ++lane) {
      lanes_[lane].take(task, [&] {
        for_each_scatter(worker, [&](const Instruction<R>& step, Staged staged) {
          const int32_t* const ends = staged.lane_ends + lane;
          kernels_.scatter(formula_, step, staged.rows.read_only(),
                           {staged.deliveries, size_t(edges.size())}, {lane ? ends[-1] : 0, *ends});
        });
      });
    }
  }

  void compute(const Worker& worker, Range edges, int64_t first_staged, int64_t group) const {
    const Tile<R> tile{scratch_.of(worker), tiling_.tile_edges, edges};
    R *const panels = tile.memory + tile_size_, *staged = staged_.of(worker);
    auto product = products_.begin();
    for (const Instruction<R>& step : formula_.instructions) {
      const Matrix<const R> a = tile[step.a].read_only();
      if (step.op == Op::kProduct) {
        product++->multiply(worker, a, {}, tile[step.out]);
      } else if (is_scatter(step.op)) {
        std::copy_n(a.data, a.rows * a.width, staged + first_staged * a.width);
        staged += tiling_.task_edges * a.width;
      } else if (step.op == Op::kTotal) {
        kernels_.add_rows(a, partials_[step.tensor]->of(group).data);
      } else if (step.op == Op::kOuter) {
        gemm_.pack_panels(tile[step.b].read_only(), panels);
        gemm_.add_outer_products(a, panels, partials_[step.tensor]->of(group), {});
      } else {
        kernels_.compute(formula_, step, tile);
      }
    }
  }

  // A thread's buffered rows for one scatter.
  struct Staged {
    Matrix<R> rows;
    Delivery* deliveries;
    int32_t* lane_ends;
  };

  template <class Visit>
  void for_each_scatter(const Worker& worker, const Visit& visit) const {
    R* rows = staged_.of(worker);
    int64_t number = 0;
    for (const Instruction<R>& step : formula_.instructions) {
      if (!is_scatter(step.op)) continue;
      visit(step, Staged{{rows, tiling_.task_edges, step.a.width, step.a.width},
                         deliveries_.of(worker) + number * tiling_.task_edges,
                         lane_ends_.of(worker) + number * (kMostLanes + 1)});
      rows += tiling_.task_edges * step.a.width, ++number;
    }
  }

  // A stable counting sort. Rows are dealt to the lanes by a hash, since a task of sorted edges
  // reaches only neighbouring ones. Narrow rows go in runs that fill cache lines.
  void sort_into_lanes(const Instruction<R>& step, Range edges, Staged staged) const {
    const Operand<R> result = formula_.operands[step.tensor];
    const Ids ids = formula_.operands[step.other].ids;
    const uint32_t lanes = lanes_.size();
    const int shift = 4 - std::min<int>(std::bit_width(uint64_t(result.rows.width) / 4), 4);
    const auto lane_of = [&](uint32_t row) {
      return (((row >> shift) * 0x9e3779b1u) >> 16) * lanes >> 16;
    };
    int32_t* const next = staged.lane_ends;
    std::fill_n(next, lanes + 1, 0);
    for (int64_t edge = edges.begin; edge < edges.end && lanes > 1; ++edge)
      ++next[1 + lane_of(result.row_of(ids[edge]))];
    std::partial_sum(next, next + lanes, next);
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
      const int32_t row = result.row_of(ids[edge]);
      staged.deliveries[next[lane_of(row)]++] = {int32_t(edge - edges.begin), row};
    }
  }

  static constexpr int kMostLanes = 32;

  const Formula<R>& formula_;
  const Tiling tiling_;
  const FormulaKernels<R>& kernels_;
  const GemmKernels<R>& gemm_;
  const Conversions<R>& conversions_;
  Team team_;
  std::vector<Turns> lanes_, groups_;
  const int64_t tile_size_;  // an outer product reads whole strips of columns
  const PerWorker<R> scratch_, staged_;
  const PerWorker<Delivery> deliveries_;
  const PerWorker<int32_t> lane_ends_;
  std::deque<PackedDense<R>> products_;
  std::vector<std::optional<Partials<R>>> partials_;  // by operand
};

// Each index is checked once, against the fewest rows that it must fit.
template <class R>
void validate_indices(const Cpu& cpu, const Formula<R>& formula) {
  std::map<int16_t, Range> allowed;
  for (const Instruction<R>& step : formula.instructions) {
    if (step.op != Op::kGather && !is_scatter(step.op)) continue;
    const int64_t rows = formula.operands[step.tensor].rows.rows, least = step.count ? -rows : 0;
    Range& range = allowed.try_emplace(step.other, Range{least, rows}).first->second;
    range = {std::max(range.begin, least), std::min(range.end, rows)};
  }
  for (const auto& [index, range] : allowed)
    validate_within(cpu, formula.operands[index].ids, formula.edges, range);
}

}  // namespace

template <class R>
void run_formula(const Cpu& cpu, const Formula<R>& formula) {
  validate_indices(cpu, formula);
  Run<R>(cpu, formula)();
}

template void run_formula(const Cpu&, const Formula<float>&);
template void run_formula(const Cpu&, const Formula<double>&);

}  // namespace frontgi
