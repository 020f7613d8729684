// The epilogue, a row at a time. Its options are branches that go the same way for a whole call,
// and cost nothing beside the memory traffic.

#include "programs/activations.h"

#include "epilogue/dropout_simd.h"

// Two passes, the second from the core's cache, so that a large mean cancels nothing.
template <class T>
[[gnu::flatten]] void block_moments(Matrix<const T> x, Matrix<Real<T>> sums) {
  using R = Real<T>;
  R *const centre = sums[0], *const deviations = sums[1], *const squares = sums[2];
  const R share = R(1) / x.rows;
  for (int64_t row = 0; row < x.rows; ++row)
    for_each_span<R>(x.width, [&](auto span) { span.add_to(centre, span.read(x[row]) * share); });
  for (int64_t row = 0; row < x.rows; ++row) {
    for_each_span<R>(x.width, [&](auto span) {
      const Vector<R> deviation = span.read(x[row]) - span.of(centre);
      span.add_to(deviations, deviation);
      span.add_to(squares, deviation * deviation);
    });
  }
}

// One row of x, as far as the activation's input.
template <class T>
class NormedRow {
 public:
  using R = Real<T>;
  using V = Vector<R>;

  FRONTGI_INLINE NormedRow(const Epilogue<T>& job, const ColumnTerms<R>& terms, int64_t row)
      : x_(job.x[row]), terms_(terms), norm_(job.norm) {
    if (norm_ != Norm::kLayer) return;
    const int64_t width = job.x.width;
    V sum = {}, squares = {};
    for_each_span<R>(width, [&](auto span) { sum += span.read(x_); });
    centre_ = sum_lanes<kLanes<R>, R>(sum) / width;
    for_each_span<R>(width, [&](auto span) {
      const V deviation = span.zero_outside(span.read(x_) - centre_);
      squares = multiply_add(deviation, deviation, squares);
    });
    inverse_ = 1 / std::sqrt(sum_lanes<kLanes<R>, R>(squares) / width + job.eps);
  }

  template <class Span>
  FRONTGI_INLINE V inverse(Span span) const {
    return norm_ == Norm::kLayer ? splat<V>(inverse_) : span.of(terms_.inverse);
  }

  template <class Span>
  FRONTGI_INLINE V normed(Span span) const {
    const V x = span.read(x_);
    if (norm_ == Norm::kNone) return x;
    return (x - (norm_ == Norm::kLayer ? splat<V>(centre_) : span.of(terms_.centre))) *
           inverse(span);
  }

  template <class Span>
  FRONTGI_INLINE V affine(Span span, V normed) const {
    if (norm_ == Norm::kNone) return normed;
    return multiply_add(normed, span.of(terms_.weight), span.of(terms_.bias));
  }

 private:
  const T* const x_;
  const ColumnTerms<R> terms_;
  const Norm norm_;
  R centre_ = 0, inverse_ = 1;
};

// The task is copied, so that the compiler knows that no store can change it.
template <class T>
[[gnu::flatten]] void epilogue_rows(const ForwardTask<T>& given, Range rows) {
  using R = Real<T>;
  const ForwardTask<T> task = given;
  const Activator<Vector<R>, R> activator{task.job.activation, task.job.alpha};
  const bool drops = task.job.p > 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const NormedRow<T> x(task.job, task.terms, row);
    const RowDraws<R> draws(task.job, row, task.out.width);
    uint32_t word = 0;
    for_each_span<R>(task.out.width, [&](auto span) {
      const Vector<R> z = x.affine(span, x.normed(span));
      if (task.signs) {
        const uint64_t column = span.first, place = column % kSignsPerWord;
        word = (place ? word : 0) | lane_bits(activator.passes(z)) << place;
        task.signs[row][column / kSignsPerWord] = word;
      }
      Vector<R> out = activator.apply(z);
      if (drops) out *= draws.factors(span.first);
      if (task.residual) out += span.read(task.residual[row]);
      span.write(task.out[row], out);
    });
  }
}

template <class T>
[[gnu::flatten]] void epilogue_backward_rows(const BackwardTask<T>& given, Range rows,
                                             Matrix<Real<T>> sums) {
  using R = Real<T>;
  using V = Vector<R>;
  const BackwardTask<T> task = given;
  const Activator<Vector<R>, R> activator{task.job.activation, task.job.alpha};
  const Norm norm = task.job.norm;
  const int64_t width = task.grad.width;
  const bool drops = task.job.p > 0;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const NormedRow<T> x(task.job, task.terms, row);
    const RowDraws<R> draws(task.job, row, width);
    const auto inner_and_normed = [&](auto span) -> std::pair<V, V> {
      V grad = span.read(task.grad[row]);
      if (drops) grad *= draws.factors(span.first);
      if (task.signs) {
        const uint64_t column = span.first;
        const Integer<R> word = task.signs[row][column / kSignsPerWord] >> column % kSignsPerWord;
        const Vector<Integer<R>> passed = (word & 1 << lane_numbers<Integer<R>, kLanes<R>>()) != 0;
        return {activator.pull_past_kink(grad, passed), V{}};
      }
      if (!task.job.x) return {grad, V{}};
      const V normed = x.normed(span);
      return {activator.pull_back(grad, x.affine(span, normed)), normed};
    };

    // A norm takes from the gradient its mean, and its part along norm(x).
    V row_along = {}, row_mean = {};
    if (norm == Norm::kLayer) {
      for_each_span<R>(width, [&](auto span) {
        const auto [inner, normed] = inner_and_normed(span);
        const V weighted = span.zero_outside(inner * span.of(task.terms.weight));
        row_along = multiply_add(weighted, span.zero_outside(normed), row_along);
        row_mean += weighted;
      });
      row_along = splat<V>(sum_lanes<kLanes<R>, R>(row_along) / width);
      row_mean = splat<V>(sum_lanes<kLanes<R>, R>(row_mean) / width);
    }
    for_each_span<R>(width, [&](auto span) {
      auto [inner, normed] = inner_and_normed(span);
      if (sums) {
        span.add_to(sums[0], inner * normed);
        span.add_to(sums[1], inner);
      }
      if (!task.of_x) return;
      if (norm == Norm::kBatch)
        inner -= multiply_add(normed, span.of(task.means[0]), span.of(task.means[1]));
      if (norm != Norm::kNone) inner *= span.of(task.terms.weight);
      if (norm == Norm::kLayer) inner -= multiply_add(normed, row_along, row_mean);
      span.write(task.of_x[row], norm == Norm::kNone ? inner : inner * x.inverse(span));
    });
  }
}

template <class T>
constexpr EpilogueKernels<T> kEpilogueKernels{block_moments<T>, epilogue_rows<T>,
                                              epilogue_backward_rows<T>};
