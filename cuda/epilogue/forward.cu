// The epilogue in one pass over memory, and a batch norm's statistics in one more.

#include "cuda/epilogue/pass.h"
#include "programs/epilogue_jobs.h"

namespace frontgi::gpu {
namespace {

template <class T>
struct Forward : Pass<T> {
  Matrix<Real<T>> moments;
  Matrix<const T> residual;
  Matrix<T> out;
  Matrix<uint16_t> signs;
};

// The sums of x less its first row, and of their squares. A thread takes its own about its own
// first row, and moves them in double, so that neither a large mean nor an outlier cancels
// anything.
template <class T, int Columns>
FRONTGI_INLINE ColumnSums<2, Columns> sum_deviations(const Forward<T>& pass,
                                                     PacketBlock<Real<T>, Columns> block) {
  using R = Real<T>;
  constexpr int kRows = 4;
  const Tiling& tiling = pass.tiling;
  const auto read = [&](uint32_t row) {
    return block.read(pass.job.x, lesser(row, tiling.rows - 1));
  };
  const auto centre = read(tiling.chunk() * kRows * tiling.groups() + tiling.group());
  R deviations[Columns] = {}, squares[Columns] = {};
  uint32_t count = 0;
  tiling.each_tile<kRows>(false, [&](uint32_t first) {
    const auto row_at = [&](int r) { return first + r * tiling.groups() + tiling.group(); };
    decltype(read(0)) x[kRows];
    FRONTGI_UNROLL
    for (int r = 0; r < kRows; ++r) x[r] = read(row_at(r));
    FRONTGI_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const bool is_live = row_at(r) < tiling.rows;
      count += is_live;
      block.each([&](int c) {
        const R deviation = is_live ? x[r][c] - centre[c] : 0;
        deviations[c] += deviation, squares[c] = std::fma(deviation, deviation, squares[c]);
      });
    }
  });
  ColumnSums<2, Columns> sums;
  const auto origin = read(0);
  block.each([&](int c) {
    const double shift = double{centre[c]} - origin[c];
    sums.of[0][c] = deviations[c] + count * shift;
    sums.of[1][c] = squares[c] + shift * (2.0 * deviations[c] + count * shift);
  });
  return sums;
}

// Sets the columns' terms. False if this launch only sums.
template <class T, int Columns, Form F>
FRONTGI_INLINE bool find_terms(const Forward<T>& pass, OwnColumns<T, Columns, F>& own) {
  using R = Real<T>;
  const Tiling& tiling = pass.tiling;
  const Epilogue<T>& job = pass.job;
  const bool is_batch = F != Form::kByRows && job.norm == Norm::kBatch;
  ColumnSums<2, Columns> sums;
  if (is_batch && pass.steps.sums) {
    sums = sum_deviations(pass, own.block);
    sums.add_groups(tiling);
    if (!pass.steps.writes) return sums.keep(tiling, pass.by_chunk), false;
  } else if (is_batch) {
    sums.add_chunks(tiling, pass.by_chunk);
  }
  const bool reports = pass.moments && own.are_real && tiling.chunk() == 0 && tiling.group() == 0;
  const double share = 1.0 / tiling.rows;
  own.block.each([&](int c) {
    const int32_t column = own.block.column + c;
    R mean = own.term(job.mean, c, 0), variance = own.term(job.variance, c, 0);
    if (is_batch) {
      const double shift = sums.of[0][c] * share;
      mean = widen(job.x[0][column]) + shift;
      variance = relu(sums.of[1][c] * share - shift * shift);
      if (reports)
        job.running.keep(column, mean + own.term(job.offset, c, 0), variance, tiling.rows);
    }
    if (reports) pass.moments[0][column] = mean, pass.moments[1][column] = variance;
    own.set_terms(c, mean, variance);
  });
  return true;
}

template <class T, int Columns, Form F>
__global__ void __launch_bounds__(kColumnThreads, F == Form::kByRows || sizeof(T) == 8 ? 1 : 2)
    apply_epilogue(const __grid_constant__ Forward<T> pass) {
  using R = Real<T>;
  using Own = OwnColumns<T, Columns, F>;
  constexpr int kRows = F == Form::kRectifying ? 4 : 2;
  const Tiling& tiling = pass.tiling;
  Own own(pass, tiling.packet());
  if (!find_terms(pass, own)) return;

  tiling.each_tile<kRows>(true, [&](uint32_t first) {
    const auto place = [&](int r) { return r * tiling.groups() + tiling.group(); };
    typename Own::Piece x[kRows];
    FRONTGI_UNROLL
    for (int r = 0; r < kRows; ++r)
      x[r] = own.block.read(pass.job.x, lesser(first + place(r), tiling.rows - 1));
    const RowTerms<R>* row_terms = nullptr;
    if constexpr (F == Form::kByRows)
      row_terms = find_row_terms<T, Columns, kRows>(pass, first, [](const auto&...) {});
    FRONTGI_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const uint32_t row = first + place(r);
      const bool is_live = own.are_real && row < tiling.rows;
      const RowTerms<R> terms = F == Form::kByRows ? row_terms[place(r)] : RowTerms<R>{};
      const uint32_t kept = pass.dropout.template kept<Columns>(row, own.block.column);
      R out[Columns];
      uint32_t signs = 0;
      own.block.each([&](int c) {
        const R z = own.affine(own.normed(x[r], c, terms), c);
        signs |= own.activator().passes(z) << c;
        out[c] = own.activator().apply(z) * pass.dropout.factor(kept, c);
      });
      if (F != Form::kByRows && pass.signs) {
        const uint32_t bit = own.block.column % kSignsPerWord;
        signs = sum_lanes(is_live ? signs << bit : 0, kSignsPerWord / Columns);
        if (is_live && bit == 0) pass.signs[row][own.block.column / kSignsPerWord] = signs;
      }
      if (!is_live) continue;
      if (pass.residual) {
        const auto residual = own.block.read(pass.residual, row);
        own.block.each([&](int c) { out[c] += residual[c]; });
      }
      own.block.write(pass.out, row, out);
    }
  });
}

}  // namespace

template <class T>
void epilogue(const Gpu& gpu, const Epilogue<T>& job, Matrix<Real<T>> moments,
              Matrix<const T> residual, Matrix<T> out, Matrix<uint16_t> signs) {
  if (out.width == 0) return;
  choose_form(
      job, out.width % 4 == 0 && fit_blocks_of(4, job.x, residual, out),
      [&]<int Columns, Form F>() {
        const Tiling tiling = Tiling::of<T>(gpu, out.rows, out.width, Columns, F == Form::kByRows);
        const bool in_two = job.norm == Norm::kBatch && tiling.chunks > 1;
        const DeviceBuffer<double> by_chunk(gpu, in_two ? tiling.chunks * 2 * out.width : 0);
        const auto run = [&](Steps steps) {
          const Pass<T> pass{job, Dropout<Real<T>>::of(job, out.width), tiling, steps,
                             by_chunk.data()};
          const Grid grid{int64_t{tiling.slices} * tiling.chunks, kColumnThreads,
                          job.norm >= Norm::kBatch ? ColumnSums<2, Columns>::kSharedBytes : 0};
          launch(gpu, steps.writes ? "apply_epilogue" : "sum_columns", grid,
                 apply_epilogue<T, Columns, F>, Forward<T>{pass, moments, residual, out, signs});
        };
        if (in_two) run({true, false});
        run({!in_two, true});
      });
}

#define FRONTGI_INSTANTIATE(T)                                                             \
  template void epilogue(const Gpu&, const Epilogue<T>&, Matrix<Real<T>>, Matrix<const T>, \
                         Matrix<T>, Matrix<uint16_t>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
