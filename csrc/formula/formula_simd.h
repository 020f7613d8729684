// One vector loop over a tile for each instruction of a formula.

#include "programs/activations.h"

#include "programs/formula_functions.h"

// The prefetch distance: a row's memory latency, in the time that rows take to copy.
constexpr int64_t kRowsAhead = 16;

template <class R>
FRONTGI_INLINE void request_row(const R* row, int64_t width) {
  for (int64_t column = 0; column < std::min<int64_t>(width, 256); column += kCacheLine / sizeof(R))
    __builtin_prefetch(row + column);
}

template <class R>
FRONTGI_INLINE void copy_rows(Matrix<R> from, Matrix<R> to) {
  if (from.stride == to.width && to.stride == to.width)
    return convert_row(from.data, to.data, to.rows * to.width);
  for (int64_t row = 0; row < to.rows; ++row) convert_row(from[row], to[row], to.width);
}

// row_for(edge) gives the address of a row. `Vectors` is its length, or 0 for any.
template <int Vectors = 8, class R, class RowFor>
FRONTGI_INLINE void gather_rows(const RowFor row_for, Range edges, int64_t last_edge,
                                Matrix<R> out) {
  constexpr int kStep = kLanes<R>;
  if constexpr (Vectors > 0) {
    if (out.width != Vectors * kStep)
      return gather_rows<Vectors / 2>(row_for, edges, last_edge, out);
  }
  const int64_t width = Vectors ? Vectors * kStep : out.width;
  R* to = out.data;
  for (int64_t edge = edges.begin; edge < edges.end; ++edge, to += width) {
    if (width == 1) {
      *to = *row_for(edge);
    } else {
      request_row(row_for(std::min(edge + kRowsAhead, last_edge)), width);
      convert_row(row_for(edge), to, width);
    }
  }
}

// Each element of b serves `run` elements of a, which are whole vectors unless there is only one.
template <class R, class Function>
[[gnu::noinline]] void map_elements(const R* a, const R* b, R* out, int64_t size, int64_t run,
                                    const Function function) {
  constexpr int kStep = kLanes<R>;
  if (run == 1) {
    for (int64_t at = 0; at < size; at += kStep)
      store<kStep>(out + at, function(load<kStep>(a + at), load<kStep>(b + at)));
    return;
  }
  for (int64_t at = 0; at < size;) {
    const auto second = splat<Vector<R>>(*b++);
    for (const int64_t end = at + run; at < end; at += kStep)
      store<kStep>(out + at, function(load<kStep>(a + at), second));
  }
}

// Repeats each of `runs` runs of `inner` elements.
template <class R>
void spread_runs(const R* from, R* to, int64_t runs, int64_t count, int64_t inner) {
  for (int64_t run = 0; run < runs; ++run, from += inner) {
    if (inner == 1) {
      const auto value = splat<Vector<R>>(*from);
      for_each_span<R>(count, [&](auto span) { span.write(to, value); });
      to += count;
    } else {
      for (int64_t copy = 0; copy < count; ++copy, to += inner) convert_row(from, to, inner);
    }
  }
}

// The reverse: sums `count` runs of a, or of a * b, into each.
template <class R>
void fold_runs(const R* a, const R* b, R* to, int64_t runs, int64_t count, int64_t inner) {
  const auto added = [&](Vector<R> sum, auto span, int64_t at) {
    return b ? multiply_add(span.read(a + at), span.read(b + at), sum) : sum + span.read(a + at);
  };
  for (int64_t run = 0; run < runs; ++run) {
    if (inner == 1) {
      Vector<R> sum = {};
      for_each_span<R>(count, [&](auto span) { sum = added(sum, span, run * count); });
      to[run] = sum_lanes<kLanes<R>, R>(sum);
      continue;
    }
    for_each_span<R>(inner, [&](auto span) {
      Vector<R> sum = {};
      for (int64_t part = 0; part < count; ++part)
        sum = added(sum, span, (run * count + part) * inner);
      span.write(to + run * inner, sum);
    });
  }
}

// The same elements, with each row cut into `parts` rows.
template <class R>
FRONTGI_INLINE Matrix<R> cut(Matrix<R> rows, int64_t parts) {
  return {rows.data, rows.rows * parts, rows.width / parts, rows.width / parts};
}

template <class R>
void compute(const Formula<R>& formula, const Instruction<R>& step, const Tile<R>& tile) {
  const Matrix<R> out = tile[step.out], a = tile[step.a], b = tile[step.b];
  const int64_t size = out.rows * out.width;
  const auto tensor = [&]() -> const Operand<R>& { return formula.operands[step.tensor]; };
  switch (step.op) {
    case Op::kRead: {
      const Matrix<R> x = tensor().rows;
      if (out.width < kLanes<R>) return copy_rows(x.row_range(tile.edges), out);
      return gather_rows([=](int64_t edge) { return x[edge]; }, tile.edges, formula.edges - 1, out);
    }
    case Op::kGather: {
      const Operand<R> x = tensor();
      const Ids ids = formula.operands[step.other].ids;
      const int64_t offset = step.offset;
      return gather_rows([=](int64_t edge) { return x.rows[x.row_of(ids[edge])] + offset; },
                         tile.edges, formula.edges - 1, out);
    }
    case Op::kShared:
      return spread_runs(tensor().rows.data, out.data, 1, out.rows, out.width);
    case Op::kConstant:
      return spread_runs(&step.alpha, out.data, 1, size, 1);
    case Op::kSpread:
      return spread_runs(a.data, out.data, a.rows * a.width / step.offset, step.count, step.offset);
    case Op::kFold:
      return fold_runs<R>(a.data, b.width ? b.data : nullptr, out.data, size / step.offset,
                          step.count, step.offset);
    case Op::kTake:
      return copy_rows(cut(a, step.count).columns({step.offset, a.width}), cut(out, step.count));
    case Op::kJoin: {
      const Matrix<R> whole = cut(out, step.count), left = cut(a, step.count);
      copy_rows(left, whole.columns({0, left.width}));
      return copy_rows(cut(b, step.count), whole.columns({left.width, whole.width}));
    }
    case Op::kWrite:
      return copy_rows(a, tensor().rows.row_range(tile.edges));
    default:
      const bool has_two = is_binary(step.op);
      with_function<Vector<R>>(step, [&](auto function) {
        map_elements(a.data, (has_two ? b : a).data, out.data, size, has_two ? step.count : 1,
                     function);
      });
  }
}

template <class R>
void scatter(const Formula<R>& formula, const Instruction<R>& step, Matrix<const R> staged,
             std::span<const Delivery> deliveries, Range now) {
  const Matrix<R> out =
      formula.operands[step.tensor].rows.columns({step.offset, step.offset + staged.width});
  const auto for_each_edge = [&](const auto& visit) {
    const int64_t count = deliveries.size();
    for (int64_t at = now.begin; at < now.end; ++at) {
      request_row(out[deliveries[std::min(at + kRowsAhead, count - 1)].row], out.width);
      visit(staged[deliveries[at].place], deliveries[at].row);
    }
  };
  if (step.op == Op::kScatterExtreme) {
    const Matrix<R> ties = formula.operands[step.tensor + 1].rows;
    for_each_edge([&](const R* values, int64_t row) {
      for_each_span<R>(out.width, [&](auto span) {
        Extreme<Vector<R>> best{span.read(out[row]), span.read(ties[row])};
        best.merge({span.read(values), Vector<R>{} + 1}, step.alpha);
        span.write(out[row], best.value), span.write(ties[row], best.ties);
      });
    });
  } else if (out.width < kLanes<R> / 2) {  // a masked store is not forwarded to the next load
    for_each_edge([&](const R* values, int64_t row) {
      FRONTGI_UNROLL
      for (int column = 0; column < kLanes<R> / 2; ++column)
        if (column < out.width) out[row][column] += values[column];
    });
  } else {
    for_each_edge([&](const R* values, int64_t row) {
      R* const sums = out[row];
      for_each_span<R>(out.width,
                       [&](auto span) { span.write(sums, span.read(sums) + span.read(values)); });
    });
  }
}

template <class R>
void add_rows(Matrix<const R> rows, R* total) {
  for_each_span<R>(rows.width, [&](auto span) {
    Vector<R> sum = {};
    for (int64_t row = 0; row < rows.rows; ++row) sum += span.read(rows[row]);
    span.add_to(total, sum);
  });
}

template <class R>
constexpr FormulaKernels<R> kFormulaKernels{compute<R>, scatter<R>, add_rows<R>};
