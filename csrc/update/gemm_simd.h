// The register-tiled GEMM. Every output is one chain of multiply-adds in ascending depth, so its
// bits do not depend on how rows and columns are tiled.

constexpr int kPanelVectors = kVectorRegisters / 8;

template <class R>
constexpr int kPanelWidth = kPanelVectors * kLanes<R>;

struct SingleProducts {
  template <class V>
  FRONTGI_INLINE static V add(V left, V right, V sum) {
    return multiply_add(left, right, sum);
  }
};

template <class R, int Vectors, class Products = SingleProducts>
struct RegisterTile {
  static constexpr int kStep = kLanes<R>;
  Vector<R> sum[kStripRows][Vectors];

  FRONTGI_INLINE void fill(const R* values) {
    FRONTGI_UNROLL
    for (int row = 0; row < kStripRows; ++row) {
      FRONTGI_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sum[row][v] = values ? load<kStep>(values + v * kStep) : Vector<R>{};
    }
  }

  // sum[row] += left[row][k * step] * panel[k], for each k below depth.
  FRONTGI_INLINE void accumulate(const R* const (&left)[kStripRows], int64_t step, const R* panel,
                                 int64_t depth, Upcoming& upcoming) {
    int64_t k = 0;
    for (; k + Upcoming::kSteps <= depth && upcoming.request(); k += Upcoming::kSteps)
      add_products(left, step, panel, {k, k + Upcoming::kSteps});
    add_products(left, step, panel, {k, depth});
  }

  FRONTGI_INLINE void add_products(const R* const (&left)[kStripRows], int64_t step, const R* panel,
                                   Range depth) {
#pragma GCC unroll 4
    for (int64_t k = depth.begin; k < depth.end; ++k) {
      Vector<R> right[Vectors];
      FRONTGI_UNROLL
      for (int v = 0; v < Vectors; ++v)
        right[v] = load<kStep>(panel + k * kPanelWidth<R> + v * kStep);
      FRONTGI_UNROLL
      for (int row = 0; row < kStripRows; ++row) {
        const auto factor = splat<Vector<R>>(left[row][k * step]);
        FRONTGI_UNROLL
        for (int v = 0; v < Vectors; ++v)
          sum[row][v] = Products::add(factor, right[v], sum[row][v]);
      }
    }
  }

  // A strip that runs past the last row repeats it.
  FRONTGI_INLINE void accumulate_rows(Matrix<const R> left, int64_t first, const R* panel,
                                      Upcoming& upcoming) {
    const R* rows[kStripRows];
    FRONTGI_UNROLL
    for (int row = 0; row < kStripRows; ++row)
      rows[row] = left[std::min(first + row, left.rows - 1)];
    accumulate(rows, 1, panel, left.width, upcoming);
  }

  FRONTGI_INLINE void write(R* out, int64_t stride, bool rectify) const {
    FRONTGI_UNROLL
    for (int row = 0; row < kStripRows; ++row) {
      FRONTGI_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        store<kStep>(out + row * stride + v * kStep, rectify ? relu(sum[row][v]) : sum[row][v]);
      }
    }
  }

  FRONTGI_INLINE void add_to(R* total, int64_t stride) const {
    FRONTGI_UNROLL
    for (int row = 0; row < kStripRows; ++row) {
      FRONTGI_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        R* const at = total + row * stride + v * kStep;
        store<kStep>(at, load<kStep>(at) + sum[row][v]);
      }
    }
  }

  // The destination's lines arrive while the products are being summed.
  template <class Out>
  FRONTGI_INLINE static void prefetch(const Out* out, int64_t stride) {
    FRONTGI_UNROLL
    for (int row = 0; row < kStripRows; ++row) {
      FRONTGI_UNROLL
      for (int column = 0; column < Vectors * kStep; column += kCacheLine / sizeof(Out)) {
        __builtin_prefetch(out + row * stride + column, 1);
      }
    }
  }
};

// Multiplies every strip of the tile by one panel, whose columns are `out`.
template <class R, class Out, class Products, int Vectors = kPanelVectors>
void multiply_panel(const TileProduct<R, Out>& job, const R* panel, Matrix<Out> out,
                    Upcoming& upcoming) {
  if constexpr (Vectors > 1) {
    if (out.width <= (Vectors - 1) * kLanes<R>)
      return multiply_panel<R, Out, Products, Vectors - 1>(job, panel, out, upcoming);
  }
  constexpr int kWidth = Vectors * kLanes<R>;
  const R* const input_weights = panel + kPanelWidth<R>;
  const R* const root_weights = input_weights + job.input.width * kPanelWidth<R>;
  for (int64_t first = 0; first < out.rows; first += kStripRows) {
    const bool whole = first + kStripRows <= out.rows && out.width == kWidth;
    RegisterTile<R, Vectors, Products> tile;
    if (whole) tile.prefetch(out[first], out.stride);
    tile.fill(panel);
    if (job.input_depth() > 0) tile.accumulate_rows(job.input, first, input_weights, upcoming);
    if (job.root_depth() > 0) tile.accumulate_rows(job.root, first, root_weights, upcoming);

    R spill[kStripRows * kWidth];
    Matrix<R> sums{spill, std::min<int64_t>(kStripRows, out.rows - first), out.width, kWidth};
    if constexpr (std::is_same_v<Out, R>) {
      if (whole) sums = out.row_range({first, first + kStripRows});
    }
    tile.write(sums.data, sums.stride, job.relu);
    if (sums.data == spill) convert(sums.read_only(), out.row_range({first, first + sums.rows}));
  }
}

template <class R, class Out = R, class Products = SingleProducts>
void multiply_tile(const TileProduct<R, Out>& job) {
  const int64_t panel_size = (1 + job.input.width + job.root.width) * kPanelWidth<R>;
  const int64_t panels = ceil_div(job.out.width, kPanelWidth<R>);
  const int64_t steps = job.out.rows / kStripRows * (job.input_depth() + job.root_depth());
  // Where each panel requests the next one, the upcoming rows are left to the last.
  Upcoming rows = job.upcoming.over(job.requests_panels ? steps : panels * steps);
  for (int64_t index = 0; index < panels; ++index) {
    const R* const panel = job.panels + index * panel_size;
    const Matrix<Out> out = job.out.columns(Range{0, job.out.width}.piece(index, kPanelWidth<R>));
    if (job.requests_panels && index + 1 < panels) {
      Upcoming next = Upcoming(Matrix<const R>{panel + panel_size, 1, panel_size}).over(steps);
      multiply_panel<R, Out, Products>(job, panel, out, next);
    } else {
      multiply_panel<R, Out, Products>(job, panel, out, rows);
    }
  }
}

// Copies `rows` into panels of rows.rows x kPanelWidth, padded with zeros.
template <class T>
void pack_panels(Matrix<const T> rows, Real<T>* panels) {
  constexpr int kWidth = kPanelWidth<Real<T>>;
  const int64_t whole = rows.width / kWidth * kWidth;
  for (int64_t row = 0; row < rows.rows; ++row) {
    Real<T>* const packed = panels + row * kWidth;
    for (int64_t column = 0; column < whole; column += kWidth) {
      convert_row(rows[row] + column, packed + column * rows.rows, kWidth);
    }
    if (whole == rows.width) continue;
    std::fill_n(packed + whole * rows.rows, kWidth, 0);
    convert_row(rows[row] + whole, packed + whole * rows.rows, rows.width - whole);
  }
}

// One strip of `total`, whose columns are those of one panel.
template <class R, int Vectors = kPanelVectors>
FRONTGI_INLINE void add_outer_tile(Matrix<const R> left, const R* panel, Matrix<R> total,
                                   Upcoming& upcoming) {
  if constexpr (Vectors > 1) {
    if (total.width < Vectors * kLanes<R>)
      return add_outer_tile<R, Vectors - 1>(left, panel, total, upcoming);
  }
  const R* columns[kStripRows];
  FRONTGI_UNROLL
  for (int row = 0; row < kStripRows; ++row) columns[row] = left.data + row;
  RegisterTile<R, Vectors> tile;
  tile.prefetch(total.data, total.stride);
  tile.fill(nullptr);
  tile.accumulate(columns, left.stride, panel, left.rows, upcoming);
  tile.add_to(total.data, total.stride);
}

// total += left^T * panels. `total` has whole strips of rows and whole vectors of columns.
template <class R>
void add_outer_products(Matrix<const R> left, const R* panels, Matrix<R> total, Upcoming upcoming) {
  const int64_t panel_count = ceil_div(total.width, kPanelWidth<R>);
  upcoming = upcoming.over(left.rows * (total.rows / kStripRows) * panel_count);
  for (int64_t first = 0; first < total.rows; first += kStripRows) {
    const Range strip{first, first + kStripRows};
    for (int64_t panel = 0; panel < panel_count; ++panel) {
      const Range columns = Range{0, total.width}.piece(panel, kPanelWidth<R>);
      add_outer_tile(left.columns(strip), panels + columns.begin * left.rows,
                     total.row_range(strip).columns(columns), upcoming);
    }
  }
}

// Passes `grad` back through the ReLU that gave `rectified`, and adds each row to `sums`. Either of
// `rectified` and `copy` may be absent, but the first needs the second.
template <class R>
void pull_back_and_sum(Matrix<const R> grad, Matrix<const R> rectified, Matrix<R> copy,
                       R* __restrict sums) {
  for (int64_t row = 0; row < grad.rows; ++row) {
    const R* values = grad[row];
    if (rectified) {
      const R* __restrict const out = rectified[row];
      R* __restrict const passed = copy[row];
      for (int64_t column = 0; column < grad.width; ++column) {
        const R value = values[column];
        passed[column] = out[column] <= 0 ? 0 : value;
      }
      values = passed;
    } else if (copy) {
      convert_row(values, copy[row], grad.width);
    }
    for (int64_t column = 0; column < grad.width; ++column) sums[column] += values[column];
  }
}

template <class T>
constexpr const GemmKernels<T>* kInPairs = nullptr;

#ifdef FRONTGI_AVX512
struct PairProducts {
  FRONTGI_INLINE static Vector<float> add(Vector<float> left, Vector<float> right,
                                          Vector<float> sum) {
    return add_pair_products(left, right, sum);
  }
};

constexpr GemmKernels<BFloat16> kPairGemmKernels{
    .panel_width = kPanelWidth<float>,
    .inputs_per_word = 2,
    .multiply_tile = multiply_tile<float, float, PairProducts>,
    .multiply_and_narrow = multiply_tile<float, BFloat16, PairProducts>,
    .pack_panels = pack_panels<BFloat16>,
    .add_outer_products = add_outer_products<float>,
    .pull_back_and_sum = pull_back_and_sum<float>,
};

template <>
constexpr const GemmKernels<BFloat16>* kInPairs<BFloat16> = &kPairGemmKernels;
#endif

template <class T>
constexpr GemmKernels<T> kGemmKernels{
    .panel_width = kPanelWidth<Real<T>>,
    .inputs_per_word = 1,
    .multiply_tile = multiply_tile<Real<T>>,
    .multiply_and_narrow = multiply_tile<Real<T>, T>,
    .pack_panels = pack_panels<T>,
    .add_outer_products = add_outer_products<Real<T>>,
    .pull_back_and_sum = pull_back_and_sum<Real<T>>,
    .in_pairs = kInPairs<T>,
};
