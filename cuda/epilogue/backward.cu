// The epilogue's gradients in one pass over memory, and a batch norm's in two. Here a gradient is
// "inner" once it has passed dropout and the activation.

#include "cuda/epilogue/pass.h"
#include "programs/epilogue_jobs.h"

namespace frontgi::gpu {
namespace {

template <class T>
struct Backward : Pass<T> {
  Matrix<const Real<T>> moments;
  Matrix<const uint16_t> signs;
  Matrix<const T> grad;
  EpilogueGradients<T> of;
};

// A thread's part of one row.
template <class T, int Columns>
struct Operands {
  using Piece = typename PacketBlock<Real<T>, Columns>::template Piece<T>;

  Piece grad, x = {};
  uint32_t signs = 0;

  FRONTGI_INLINE void read(const Backward<T>& pass, PacketBlock<Real<T>, Columns> block,
                           uint32_t row) {
    grad = block.read(pass.grad, row);
    if (pass.job.x) x = block.read(pass.job.x, row);
    if (pass.signs) signs = pass.signs[row][block.column / kSignsPerWord];
  }

  // Calls visit(c, inner, normed) for each column.
  template <class Own, class Visit>
  FRONTGI_INLINE void pull_back(const Backward<T>& pass, const Own& own, uint32_t row,
                                const RowTerms<Real<T>>& terms, const Visit& visit) const {
    using R = Real<T>;
    const uint32_t kept = pass.dropout.template kept<Columns>(row, own.block.column),
                   passed = signs >> own.block.column % kSignsPerWord;
    own.block.each([&](int c) {
      const R normed = own.normed(x, c, terms);
      const R z = pass.signs ? R(passed >> c & 1) : own.affine(normed, c);
      visit(c, own.activator().pull_back(grad[c] * pass.dropout.factor(kept, c), z), normed);
    });
  }
};

// The sums of inner times norm(x), of inner and, under a layer norm, of x's gradient.
template <int Columns, Form F>
using GradientSums = ColumnSums<F == Form::kByRows ? 3 : 2, Columns>;

// One pass, which sums or writes or both. A norm takes from the gradient its mean, and its part
// along norm(x). For a batch norm's second pass, `sums` brings the totals that give those.
template <class T, int Columns, Form F>
FRONTGI_INLINE void pull_rows(const Backward<T>& pass, const OwnColumns<T, Columns, F>& own,
                              Steps steps, GradientSums<Columns, F>& sums) {
  using R = Real<T>;
  constexpr int kRows = F == Form::kRectifying ? 2 : 1;
  constexpr bool kByRows = F == Form::kByRows;
  const Tiling& tiling = pass.tiling;
  // One pair of registers serves either use.
  R along[Columns], plain[Columns], of_offset[Columns] = {};
  const bool is_second = pass.job.norm == Norm::kBatch && steps.writes;
  const R share = is_second ? R(1) / tiling.rows : 0;
  own.block.each(
      [&](int c) { along[c] = R(sums.of[0][c]) * share, plain[c] = R(sums.of[1][c]) * share; });

  const auto add_gradient_terms = [&](RowTerms<R>& terms, uint32_t row, const auto& mean_of) {
    const auto means = mean_of([&](const auto& others, const auto&, R(&found)[2]) {
      Operands<T, Columns> operands;
      operands.read(pass, others.block, row);
      operands.pull_back(pass, others, row, terms, [&](int c, R inner, R normed) {
        found[0] += inner * others.weight[c];
        found[1] = std::fma(inner * others.weight[c], normed, found[1]);
      });
    });
    terms.gradient_mean = means.at[0], terms.gradient_along = means.at[1];
  };
  tiling.each_tile<kRows>(is_second, [&](uint32_t first) {
    const auto place = [&](int r) { return r * tiling.groups() + tiling.group(); };
    Operands<T, Columns> operands[kRows];
    FRONTGI_UNROLL
    for (int r = 0; r < kRows; ++r)
      operands[r].read(pass, own.block, lesser(first + place(r), tiling.rows - 1));
    const RowTerms<R>* row_terms = nullptr;
    if constexpr (kByRows)
      row_terms = find_row_terms<T, Columns, kRows>(pass, first, add_gradient_terms);
    FRONTGI_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const uint32_t row = first + place(r);
      if (!own.are_real || row >= tiling.rows) break;
      const RowTerms<R> terms = kByRows ? row_terms[place(r)] : RowTerms<R>{};
      R of_x[Columns];
      operands[r].pull_back(pass, own, row, terms, [&](int c, R inner, R normed) {
        if (is_second) {
          inner -= std::fma(normed, along[c], plain[c]);
        } else {
          along[c] = std::fma(inner, normed, along[c]), plain[c] += inner;
        }
        inner *= own.weight[c];
        if (kByRows) inner -= std::fma(normed, terms.gradient_along, terms.gradient_mean);
        of_x[c] = inner * (kByRows ? terms.inverse : own.inverse[c]);
        of_offset[c] += of_x[c];
      });
      if (steps.writes && pass.of.x) own.block.write(pass.of.x, row, of_x);
    }
  });
  own.block.each([&](int c) {
    sums.of[0][c] = along[c], sums.of[1][c] = plain[c];
    if constexpr (kByRows) sums.of[2][c] = of_offset[c];
  });
}

template <class T, int Columns, Form F>
FRONTGI_INLINE void report(const Backward<T>& pass, const OwnColumns<T, Columns, F>& own,
                           const GradientSums<Columns, F>& sums) {
  if (!own.are_real || pass.tiling.chunk() > 0 || pass.tiling.group() > 0) return;
  own.block.each([&](int c) {
    const int32_t column = own.block.column + c;
    // No offset changes a batch norm's result.
    double of_offset = sums.of[1][c] * own.weight[c] * own.inverse[c];
    if (pass.job.norm == Norm::kBatch) of_offset *= 0;
    if constexpr (F == Form::kByRows) of_offset = sums.of[2][c];
    if (pass.of.weight) pass.of.weight[column] = sums.of[0][c];
    if (pass.of.bias) pass.of.bias[column] = sums.of[1][c];
    if (pass.of.offset) pass.of.offset[column] = of_offset;
  });
}

// Where there are several chunks, a launch that sums leaves them for one that does not.
template <class T, int Columns, Form F>
__global__ void __launch_bounds__(kColumnThreads, F == Form::kByRows || sizeof(T) == 8 ? 1 : 2)
    pull_back_epilogue(const __grid_constant__ Backward<T> pass) {
  const Tiling& tiling = pass.tiling;
  const bool is_batch = F != Form::kByRows && pass.job.norm == Norm::kBatch;
  OwnColumns<T, Columns, F> own(pass, tiling.packet());
  own.block.each([&](int c) {
    own.set_terms(c, own.term(pass.moments.data, c, 0),
                  pass.moments ? own.term(pass.moments[1], c, 0) : 0);
  });
  GradientSums<Columns, F> sums;
  if (!pass.steps.sums) {
    sums.add_chunks(tiling, pass.by_chunk);
    report(pass, own, sums);
    if (!pass.steps.writes) return;
  }
  FRONTGI_ROLLED
  for (bool is_first = pass.steps.sums;; is_first = false) {
    pull_rows(pass, own, {is_first, !(is_first && is_batch)}, sums);
    if (!is_first || !(is_batch || pass.of.has_sums())) return;
    sums.add_groups(tiling);
    if (tiling.chunks > 1) return sums.keep(tiling, pass.by_chunk);
    report(pass, own, sums);
    if (!is_batch) return;
  }
}

}  // namespace

template <class T>
void epilogue_backward(const Gpu& gpu, const Epilogue<T>& job, Matrix<const Real<T>> moments,
                       Matrix<const uint16_t> signs, Matrix<const T> grad,
                       const EpilogueGradients<T>& of) {
  if (grad.width == 0) return;
  choose_form(
      job, grad.width % 4 == 0 && fit_blocks_of(4, job.x, grad, of.x), [&]<int Columns, Form F>() {
        using Sums = GradientSums<Columns, F>;
        const Tiling tiling =
            Tiling::of<T>(gpu, grad.rows, grad.width, Columns, F == Form::kByRows);
        const bool is_batch = job.norm == Norm::kBatch;
        const bool in_two = tiling.chunks > 1 && (is_batch || of.has_sums());
        const DeviceBuffer<double> by_chunk(gpu, in_two ? tiling.chunks * 3 * grad.width : 0);
        const auto run = [&](const char* name, Steps steps, int64_t chunks) {
          const Pass<T> pass{job, Dropout<Real<T>>::of(job, grad.width), tiling, steps,
                             by_chunk.data()};
          launch(gpu, name, Grid{tiling.slices * chunks, kColumnThreads, Sums::kSharedBytes},
                 pull_back_epilogue<T, Columns, F>, Backward<T>{pass, moments, signs, grad, of});
        };
        run(in_two && is_batch ? "sum_columns" : "pull_back_epilogue", {true, true}, tiling.chunks);
        if (in_two && is_batch) run("pull_back_epilogue", {false, true}, tiling.chunks);
        if (in_two && !is_batch) run("add_chunks", {false, false}, 1);
      });
}

#define FRONTGI_INSTANTIATE(T)                                                           \
  template void epilogue_backward(const Gpu&, const Epilogue<T>&, Matrix<const Real<T>>, \
                                  Matrix<const uint16_t>, Matrix<const T>,               \
                                  const EpilogueGradients<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
