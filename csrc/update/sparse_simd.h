// Products that list a row's nonzeros without a branch, and then take a row of the other operand
// for each.

template <class R>
[[gnu::flatten]] int64_t list_nonzeros(const R* row, int64_t width, int32_t* places) {
  int64_t count = 0;
  for_each_span<R>(width, [&](auto span) {
    const uint32_t bits = lane_bits(span.read(row) != 0);
    store_chosen<kLanes<R>>(places + count,
                            lane_numbers<int32_t, kLanes<R>>() + static_cast<int32_t>(span.first),
                            bits);
    count += __builtin_popcount(bits);
  });
  return count;
}

// Whether any element times `factor` differs from zero. A factor of 0 finds what is not finite.
template <class R>
FRONTGI_INLINE bool has_nonzero(const R* row, int64_t width, R factor) {
  uint32_t found = 0;
  if (width >= kLanes<R> && lane_bits(load<kLanes<R>>(row) * factor != 0)) return true;
  for_each_span<R>(width, [&](auto span) { found |= lane_bits(span.read(row) * factor != 0); });
  return found;
}

template <class R>
[[gnu::flatten]] int64_t list_live_rows(Matrix<const R> first, Matrix<const R> second,
                                        Matrix<const R> partner, int32_t* places) {
  int64_t count = 0;
  for (int64_t row = 0; row < first.rows; ++row) {
    if (has_nonzero<R>(first[row], first.width, 1) ||
        (second && has_nonzero<R>(second[row], second.width, 1)) ||
        (partner && has_nonzero<R>(partner[row], partner.width, 0))) {
      places[count++] = row;
    }
  }
  return count;
}

// The terms come in the GEMM's order, so the sums are the GEMM's.
template <class R>
[[gnu::flatten]] void sparse_update_rows(const SparseUpdate<R>& given, Range rows,
                                         int32_t* places) {
  const SparseUpdate<R> job = given;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t in_x = list_nonzeros(job.x[row], job.x.width, places);
    const int64_t in_root = list_nonzeros(job.root[row], job.root.width, places + in_x);
    for_each_column_block<R, 8>(job.out.width, [&]<class Block>(Block block) {
      using V = Vector<R, Block::kLanes>;
      V sum[Block::kVectors];
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v)
        sum[v] = load<Block::kLanes>(job.weights[0] + block[v]);
      const auto add = [&](const R* values, Range listed, const R* weights) {
        for (int64_t entry = listed.begin; entry < listed.end; ++entry) {
          const V factor = splat<V>(values[places[entry]]);
          const R* const right = opaque(weights + places[entry] * job.weights.stride);
          FRONTGI_UNROLL
          for (int v = 0; v < Block::kVectors; ++v)
            sum[v] = multiply_add(factor, load<Block::kLanes>(right + block.offset(v)), sum[v]);
        }
      };
      add(job.x[row], {0, in_x}, job.weights[1] + block.first);
      add(job.root[row], {in_x, in_x + in_root}, job.weights[1 + job.x.width] + block.first);
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v)
        store<Block::kLanes>(job.out[row] + block[v], job.relu ? relu(sum[v]) : sum[v]);
    });
  }
}

template <class R>
[[gnu::flatten]] void add_sparse_outer_products(Matrix<const R> sparse, Matrix<const R> dense,
                                                Matrix<R> total, int32_t* places) {
  for (int64_t row = 0; row < sparse.rows; ++row) {
    const R *const left = sparse[row], *const right = dense[row];
    uint32_t not_finite = 0;
    for_each_span<R>(dense.width,
                     [&](auto span) { not_finite |= lane_bits(span.read(right) * 0 != 0); });
    const int64_t count = not_finite ? sparse.width : list_nonzeros(left, sparse.width, places);
    for (int64_t entry = 0; entry < count; ++entry) {
      const int64_t place = not_finite ? entry : places[entry];
      const auto factor = splat<Vector<R>>(left[place]);
      R* const sums = total[place];
      for_each_span<R>(dense.width, [&](auto span) {
        store<kLanes<R>>(sums + span.first, multiply_add(factor, span.read(right), span.of(sums)));
      });
    }
  }
}

template <class R>
constexpr SparseKernels<R> kSparseKernels{list_nonzeros<R>, list_live_rows<R>,
                                          sparse_update_rows<R>, add_sparse_outer_products<R>};
