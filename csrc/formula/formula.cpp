// Runs a formula on the CPU, in waves of edges. The threads first compute a wave's tiles, and stage
// what is to be scattered. Each then adds those staged rows that go to its share of the results.
//
// So the edges need not be sorted by any index, there are no atomics, and each sum has the same
// order on any number of threads.

#include <deque>
#include <map>

#include "formula/formula_kernels.h"
#include "graph/validate.h"
#include "update/node_sums.h"
#include "update/packed_dense.h"
#include "update/tile_updater.h"

namespace frontgi {
namespace {

// All sizes follow from the shapes alone, since they set the order of the sums.
struct Tiling {
  int64_t tile_edges, task_edges, tasks;
  int64_t groups;  // tasks share so many partial sums, in turn
  int64_t staged_width = 0, widest_factor = 0;
  double cycles_per_edge = 0;

  template <class R>
  explicit Tiling(const Formula<R>& formula) {
    constexpr int64_t kL1Bytes = 24 << 10, kStagedBytes = 128 << 10, kPartialBytes = 64 << 20;
    int64_t multiply_adds = 0;
    for (const Instruction<R>& step : formula.instructions) {
      if (is_scatter(step.op)) staged_width += step.a.width;
      if (step.op == Op::kOuter) widest_factor = std::max<int64_t>(widest_factor, step.b.width);
      if (step.op == Op::kOuter || step.op == Op::kProduct)
        multiply_adds += int64_t{step.a.width} * (step.b.width + step.out.width);
      cycles_per_edge += 1 + (step.a.width + step.out.width) / 8.0;
    }
    cycles_per_edge += multiply_adds / kMultiplyAddsPerCycle;
    // A product needs enough rows to repay reading its weights, and so its tile stays in L2.
    const int64_t in_l1 = kL1Bytes / (formula.tile_width * sizeof(R)) / 16 * 16;
    tile_edges = std::clamp<int64_t>(in_l1, multiply_adds >= 1024 ? 96 : 16, kMostTileEdges);
    const int64_t staged_tiles =
        kStagedBytes / sizeof(R) / std::max<int64_t>(staged_width, 16) / tile_edges;
    task_edges = tile_edges * std::clamp<int64_t>(staged_tiles, 1, multiply_adds >= 1024 ? 4 : 64);
    tasks = ceil_div(formula.edges, task_edges);
    const int64_t most =
        std::clamp<int64_t>(kPartialBytes / sizeof(R) / (multiply_adds + 1), 16, 128);
    groups = std::clamp<int64_t>(tasks / 8, std::clamp<int64_t>(tasks, 1, 16), most);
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
        wave_tasks_(std::min<int64_t>(2 * team_.size() - (team_.size() == 1), tiling_.groups)),
        tile_size_(formula.tile_width * tiling_.tile_edges + kStripRows),
        scratch_(team_, tile_size_ + tiling_.tile_edges *
                                         round_up(tiling_.widest_factor, gemm_.panel_width)),
        staged_(wave_tasks_ * tiling_.task_edges * tiling_.staged_width),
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
    team_.run([&](Worker& worker) {
      // Loops run on past a tile's last edge, where a stray subnormal number would be slow.
      std::fill_n(scratch_.of(worker), tile_size_, 0);
      for (const PackedDense<R>& product : products_) product.pack(worker);
      worker.share(team_.size(), [&](int64_t part) { clear_sums(part, team_.size()); });
      for (int64_t first = 0; first < tiling_.tasks; first += wave_tasks_) {
        const Range wave = Range{first, tiling_.tasks}.piece(0, wave_tasks_);
        worker.share(wave.size(), [&](int64_t task) { compute(worker, first + task); });
        if (tiling_.staged_width == 0) continue;
        worker.share(team_.size(), [&](int64_t owner) {
          scatter(wave, {uint32_t(owner), uint32_t(team_.size())});
        });
      }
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

  // visit(edges, staged) for each tile of a task.
  template <class Visit>
  void for_each_tile(int64_t task, const Visit& visit) const {
    const Range edges = Range{0, formula_.edges}.piece(task, tiling_.task_edges);
    const int64_t first = task % wave_tasks_ * tiling_.task_edges;
    for (int64_t done = 0; done < edges.size(); done += tiling_.tile_edges) {
      visit(Range{edges.begin + done, edges.end}.piece(0, tiling_.tile_edges),
            staged_.data() + (first + done) * tiling_.staged_width);
    }
  }

  void compute(const Worker& worker, int64_t task) const {
    R* const panels = scratch_.of(worker) + tile_size_;
    const auto partial = [&](const Instruction<R>& step) {
      return partials_[step.tensor]->of(task % tiling_.groups);
    };
    for_each_tile(task, [&](Range edges, R* staged) {
      const Tile<R> tile{scratch_.of(worker), tiling_.tile_edges, edges};
      auto product = products_.begin();
      for (const Instruction<R>& step : formula_.instructions) {
        const Matrix<const R> a = tile[step.a].read_only();
        if (step.op == Op::kProduct) {
          product++->multiply(worker, a, {}, tile[step.out]);
        } else if (is_scatter(step.op)) {
          staged = std::copy_n(a.data, a.rows * a.width, staged);
        } else if (step.op == Op::kTotal) {
          kernels_.add_rows(a, partial(step).data);
        } else if (step.op == Op::kOuter) {
          gemm_.pack_panels(tile[step.b].read_only(), panels);
          gemm_.add_outer_products(a, panels, partial(step), {});
        } else {
          kernels_.compute(formula_, step, tile);
        }
      }
    });
  }

  void scatter(Range wave, RowShare share) const {
    for (int64_t task = wave.begin; task < wave.end; ++task) {
      for_each_tile(task, [&](Range edges, const R* staged) {
        for (const Instruction<R>& step : formula_.instructions) {
          if (!is_scatter(step.op)) continue;
          kernels_.scatter(formula_, step, {staged, edges.size(), step.a.width, step.a.width},
                           edges, share);
          staged += edges.size() * step.a.width;
        }
      });
    }
  }

  const Formula<R>& formula_;
  const Tiling tiling_;
  const FormulaKernels<R>& kernels_;
  const GemmKernels<R>& gemm_;
  const Conversions<R>& conversions_;
  Team team_;
  const int64_t wave_tasks_;  // no two of which share a group
  const int64_t tile_size_;   // an outer product reads whole strips of columns
  const PerWorker<R> scratch_;
  const Buffer<R> staged_;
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
