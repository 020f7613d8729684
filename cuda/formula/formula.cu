// Runs a formula without products. A block of threads keeps a tile's values in shared memory, and
// takes the instructions in turn.
//
// The edges come in the order of the scatters' index, so a tile reduces its own runs of rows. A
// second kernel adds the parts of each row that goes on into later tiles, in order.

#include <stdexcept>

#include "cuda/walk/block.h"
#include "programs/formula.h"

namespace frontgi::gpu {
namespace {

#include "programs/activations.h"

#include "programs/formula_functions.h"

constexpr int kThreads = 256;
constexpr int64_t kTileBytes = 32 << 10;  // so that six blocks share a multiprocessor of sm_90

// As many as fit the 4 KB of a kernel's arguments. ops/formula/assembly.py has the same limits.
constexpr int kMostInstructions = 44, kMostOperands = 20;

template <class R>
struct Arguments {
  Instruction<R> instructions[kMostInstructions];
  Operand<R> operands[kMostOperands];
  Ids rowptr, order;
  Matrix<R> parts;  // by tile: each sink's sum, or the reduction of the tile's first run
  uint32_t count, edges, tile_edges;
};

template <class R>
FRONTGI_HOST_DEVICE int32_t part_width(const Instruction<R>& step) {
  if (step.op == Op::kScatterExtreme) return 2 * step.a.width;
  return step.op == Op::kScatterSum || step.op == Op::kTotal ? step.a.width : 0;
}

// A sum or extreme of one column, in a result or among the parts.
template <class R>
struct Reduction {
  const Instruction<R>& step;
  Extreme<R> state = {};

  FRONTGI_INLINE bool is_sum() const { return step.op != Op::kScatterExtreme; }

  FRONTGI_INLINE void take(Extreme<R> later) {
    if (is_sum()) state.value += later.value;
    if (!is_sum()) state.merge(later, step.alpha);
  }

  FRONTGI_INLINE void take_part(const R* part) { take({*part, is_sum() ? 0 : part[step.a.width]}); }

  FRONTGI_INLINE void write_part(R* part) const {
    *part = state.value;
    if (!is_sum()) part[step.a.width] = state.ties;
  }

  // Several sinks may add to one result.
  FRONTGI_INLINE void finish(const Operand<R>* operands, int32_t row, int32_t column) const {
    R& value = operands[step.tensor].rows[row][step.offset + column];
    if (is_sum()) {
      value += state.value;
    } else {
      R& ties = operands[step.tensor + 1].rows[row][column];
      Extreme<R> whole{value, ties};
      whole.merge(state, step.alpha);
      value = whole.value, ties = whole.ties;
    }
  }
};

template <class R>
class Tile {
 public:
  FRONTGI_INLINE explicit Tile(const Arguments<R>& job)
      : job_(job),
        first_(blockIdx.x * job.tile_edges),
        size_(lesser(job.tile_edges, job.edges - first_)) {}

  // The thread may read only what the block wrote before the last barrier.
  FRONTGI_INLINE void run(const Instruction<R>& step, R* part) const {
    const R *const a = values(step.a), *const b = values(step.b);
    const Operand<R>& tensor = job_.operands[greater<int>(step.tensor, 0)];
    const uint32_t count = step.count, offset = step.offset;
    switch (step.op) {
      case Op::kRead:
        return fill(step.out,
                    [&](uint32_t at, uint32_t column) { return tensor.rows[edge(at)][column]; });
      case Op::kGather:
        return fill(step.out, [&](uint32_t at, uint32_t column) {
          return tensor.rows[row_of(step, edge(at))][offset + column];
        });
      case Op::kShared:
        return fill(step.out, [&](uint32_t, uint32_t column) { return tensor.rows.data[column]; });
      case Op::kConstant:
        return fill(step.out, [&](uint32_t, uint32_t) { return step.alpha; });
      case Op::kSpread:
        return fill(step.out, [&](uint32_t at, uint32_t column) {
          return a[at * step.a.width + column / (count * offset) * offset + column % offset];
        });
      case Op::kFold:
        return fold(step);
      case Op::kTake:
        return fill(step.out, [&](uint32_t at, uint32_t column) {
          const uint32_t run = step.out.width / count;
          return a[(at * count + column / run) * (step.a.width / count) + offset + column % run];
        });
      case Op::kJoin:
        return fill(step.out, [&](uint32_t at, uint32_t column) {
          const uint32_t left = step.a.width / count, right = step.b.width / count;
          const uint32_t run = at * count + column / (left + right),
                         place = column % (left + right);
          return place < left ? a[run * left + place] : b[run * right + place - left];
        });
      case Op::kWrite:
        return for_each(step.a.width, [&](uint32_t at, uint32_t column) {
          tensor.rows[edge(at)][column] = a[at * step.a.width + column];
        });
      case Op::kScatterSum:
      case Op::kScatterExtreme:
      case Op::kTotal:
        return reduce(step, part);
      default:
        R* const out = values(step.out);
        const bool has_two = is_binary(step.op);
        with_function<R>(step, [&](auto function) {
          FRONTGI_ROLLED
          for (uint32_t at = threadIdx.x; at < size_ * step.out.width; at += kThreads)
            out[at] = function(a[at], has_two ? b[count == 1 ? at : at / count] : 0);
        });
    }
  }

 private:
  FRONTGI_INLINE R* values(Slot slot) const {
    return reinterpret_cast<R*>(shared_memory()) + slot.start * job_.tile_edges;
  }

  FRONTGI_INLINE uint32_t edge(uint32_t at) const {
    if (!job_.order) return first_ + at;
    const uint32_t found = job_.order[first_ + at];
    assert_on_device(found < job_.edges, "order is out of range");
    return found;
  }

  FRONTGI_INLINE int32_t row_of(const Instruction<R>& step, uint32_t edge) const {
    const Operand<R>& tensor = job_.operands[step.tensor];
    const int64_t id = job_.operands[step.other].ids.unchecked(edge), rows = tensor.rows.rows;
    assert_on_device(id < rows && id >= (step.count ? -rows : 0), "an index is out of range");
    return tensor.row_of(id);
  }

  template <class Visit>
  FRONTGI_INLINE void for_each(uint32_t width, const Visit& visit) const {
    FRONTGI_ROLLED
    for (uint32_t at = threadIdx.x; at < size_ * width; at += kThreads)
      visit(at / width, at % width);
  }

  // Four loads are in flight before the first is stored.
  template <class Find>
  FRONTGI_INLINE void fill(Slot slot, const Find& find) const {
    constexpr int kInFlight = 4;
    const uint32_t width = slot.width, size = size_ * width;
    FRONTGI_ROLLED
    for (uint32_t first = threadIdx.x; first < size; first += kInFlight * kThreads) {
      R found[kInFlight];
      FRONTGI_UNROLL
      for (int load = 0; load < kInFlight; ++load) {
        const uint32_t at = lesser(first + load * kThreads, size - 1);
        found[load] = find(at / width, at % width);
      }
      FRONTGI_UNROLL
      for (int load = 0; load < kInFlight; ++load)
        if (first + load * kThreads < size) values(slot)[first + load * kThreads] = found[load];
    }
  }

  // Each sum starts at another term, so that the lanes of a warp read different banks. That term
  // depends on the edge alone, since backward must find the same bits in another order of edges.
  FRONTGI_INLINE void fold(const Instruction<R>& step) const {
    const R *const a = values(step.a), *const b = values(step.b);
    const uint32_t count = step.count, inner = step.offset, width = step.out.width;
    for_each(width, [&](uint32_t at, uint32_t column) {
      const uint32_t first = (at * width + column - column % inner) * count + column % inner;
      uint32_t term = inner == 1 ? (edge(at) * width + column) % count : 0;
      R sum = 0;
      FRONTGI_ROLLED
      for (uint32_t done = 0; done < count; ++done, term = term + 1 == count ? 0 : term + 1) {
        const uint32_t place = first + term * inner;
        sum = step.b.width ? multiply_add(a[place], b[place], sum) : sum + a[place];
      }
      values(step.out)[at * width + column] = sum;
    });
  }

  // The thread at a run's first edge reduces it. A total is one run.
  FRONTGI_INLINE void reduce(const Instruction<R>& step, R* part) const {
    const R* const a = values(step.a);
    const uint32_t width = step.a.width;
    for_each(width, [&](uint32_t at, uint32_t column) {
      const bool is_total = step.op == Op::kTotal;
      const int32_t row = is_total ? 0 : row_of(step, edge(at));
      const uint32_t begin = is_total ? 0 : job_.rowptr[row];
      if (at > 0 && begin != first_ + at) return;
      const uint32_t end = is_total ? size_ : lesser(job_.rowptr[row + 1] - first_, size_);
      Reduction<R> reduction{step};
      FRONTGI_ROLLED
      for (uint32_t next = at; next < end; ++next) reduction.take({a[next * width + column], 1});
      if (is_total || begin < first_) return reduction.write_part(part + column);
      reduction.finish(job_.operands, row, column);
    });
  }

  const Arguments<R>& job_;
  const uint32_t first_, size_;
};

template <class R>
__global__ void __launch_bounds__(kThreads, sizeof(R) == 4 ? 4 : 2)
    run_tiles(const __grid_constant__ Arguments<R> job) {
  const Tile<R> tile(job);
  R* part = job.parts[blockIdx.x];
  FRONTGI_ROLLED
  for (uint32_t at = 0; at < job.count; ++at) {
    tile.run(job.instructions[at], part);
    part += part_width(job.instructions[at]);
    __syncthreads();
  }
}

// A block for each tile. It works if a row that began in the tile before goes on into this one.
template <class R>
__global__ void __launch_bounds__(kThreads) join_rows(const __grid_constant__ Arguments<R> job) {
  const uint32_t first = (blockIdx.x + 1) * job.tile_edges;
  int32_t place = 0;
  FRONTGI_ROLLED
  for (uint32_t at = 0; at < job.count; place += part_width(job.instructions[at++])) {
    const Instruction<R>& step = job.instructions[at];
    if (!is_scatter(step.op)) continue;
    const int32_t row =
        job.operands[step.tensor].row_of(job.operands[step.other].ids[job.order[first]]);
    const uint32_t begin = job.rowptr[row], end = lesser<uint32_t>(job.rowptr[row + 1], job.edges);
    if (begin >= first || begin + job.tile_edges < first) return;
    for (int32_t column = threadIdx.x; column < step.a.width; column += kThreads) {
      Reduction<R> reduction{step};
      FRONTGI_UNROLL_4
      for (uint32_t tile = blockIdx.x + 1; tile * job.tile_edges < end; ++tile)
        reduction.take_part(job.parts[tile] + place + column);
      reduction.finish(job.operands, row, column);
    }
    __syncthreads();
  }
}

template <class R>
void require_fit(const Formula<R>& formula, const Csr& groups) {
  bool fits = std::ssize(formula.instructions) <= kMostInstructions &&
              std::ssize(formula.operands) <= kMostOperands &&
              formula.tile_width * sizeof(R) <= kTileBytes;
  for (const Instruction<R>& step : formula.instructions) {
    fits &= step.op != Op::kProduct && step.op != Op::kOuter;
    if (is_scatter(step.op))
      fits &= groups.rowptr && groups.targets == formula.operands[step.tensor].rows.rows;
  }
  if (!fits || (groups.rowptr && groups.edges != formula.edges))
    throw std::invalid_argument("the formula does not fit a GPU");
}

}  // namespace

template <class R>
void run_formula(const Gpu& gpu, const Formula<R>& formula, const Csr& groups) {
  require_fit(formula, groups);
  const int64_t row_bytes = formula.tile_width * sizeof(R);
  const int64_t tile_edges = std::min<int64_t>(kTileBytes / row_bytes, 256);
  const int64_t tiles = ceil_div(formula.edges, tile_edges);
  int64_t parts_width = 0;
  for (const Instruction<R>& step : formula.instructions) parts_width += part_width(step);
  const DeviceBuffer<R> parts(gpu, tiles * parts_width);

  Arguments<R> job{{},
                   {},
                   groups.rowptr,
                   groups.col,
                   {parts.data(), tiles, parts_width, parts_width},
                   uint32_t(formula.instructions.size()),
                   uint32_t(formula.edges),
                   uint32_t(tile_edges)};
  std::ranges::copy(formula.instructions, job.instructions);
  std::ranges::copy(formula.operands, job.operands);
  for (int64_t result = formula.first_result; result < std::ssize(formula.operands); ++result) {
    const Matrix<R> rows = formula.operands[result].rows;
    if (!formula.is_written(result) && rows.rows > 0)
      fill_bytes(gpu, rows.data, 0, rows.rows * rows.width * sizeof(R));
  }
  if (tiles == 0) return;
  FRONTGI_LAUNCH(gpu, (Grid{tiles, kThreads, tile_edges * row_bytes}), run_tiles<R>, job);
  if (groups.rowptr) FRONTGI_LAUNCH(gpu, (Grid{tiles - 1, kThreads}), join_rows<R>, job);

  int64_t place = 0;
  for (const Instruction<R>& step : formula.instructions) {
    if (step.op == Op::kTotal) {
      epilogue_backward(gpu, Epilogue<R>{}, {}, {},
                        job.parts.columns({place, place + step.a.width}).read_only(),
                        {.x = {}, .offset = formula.operands[step.tensor].rows.data});
    }
    place += part_width(step);
  }
}

template void run_formula(const Gpu&, const Formula<float>&, const Csr&);
template void run_formula(const Gpu&, const Formula<double>&, const Csr&);

}  // namespace frontgi::gpu
