// Brute force at the speed of a GEMM. |q|^2 + |p|^2 - 2 q.p picks a few candidates more than are
// wanted, and those are measured exactly. A query is answered only if its last neighbour is nearer
// than every dropped candidate by more than that formula's rounding error. For the lowest indices,
// it picks the first candidates that are in the ball or within that error of it.

// Exact distances, eight at a time, since each sum is one chain of dependent additions.
template <class R>
void measure_exactly(Matrix<const R> points, const R* query, const int32_t* ids, int64_t count,
                     R* distances) {
  constexpr int kTogether = 8, kQuad = 4;
  using Quad = Vector<R, kQuad>;
  for (int64_t first = 0; first < count; first += kTogether) {
    const R* rows[kTogether];
    for (int next = 0; next < kTogether; ++next)
      rows[next] = points[ids[std::min(first + next, count - 1)]];
    R sums[kTogether] = {};
    int64_t axis = 0;
    if constexpr (sizeof(Quad) <= kVectorBytes) {
      Quad quads[kTogether / kQuad] = {};
      for (; axis + kQuad <= points.width; axis += kQuad) {
        FRONTGI_UNROLL
        for (int quad = 0; quad < kTogether / kQuad; ++quad) {
          Quad squares[kQuad];
          FRONTGI_UNROLL
          for (int next = 0; next < kQuad; ++next) {
            const Quad difference =
                load_raw<kQuad>(query + axis) - load_raw<kQuad>(rows[quad * kQuad + next] + axis);
            squares[next] = difference * difference;
          }
          transpose(squares);
          FRONTGI_UNROLL
          for (int next = 0; next < kQuad; ++next) quads[quad] += squares[next];
        }
      }
      std::memcpy(sums, quads, sizeof sums);
    }
    for (; axis < points.width; ++axis) {
      FRONTGI_UNROLL
      for (int next = 0; next < kTogether; ++next)
        sums[next] += (query[axis] - rows[next][axis]) * (query[axis] - rows[next][axis]);
    }
    std::memcpy(distances + first, sums, sizeof sums);
  }
}

template <class R, Keep Kept>
void filter_keeping(const FilterSearch<R>& job, SearchReport& report) {
  using List = Candidates<R>;
  const int64_t dimensions = job.points.width, size = job.answers.list_size;
  const Matrix<R> products{job.scratch, job.count, kFilterCandidates, kFilterCandidates};
  const Matrix<R> scaled{products[kFilterQueries], job.count, dimensions, dimensions};
  List lists[kFilterQueries];
  R norms[kFilterQueries];
  const Ball<R> ball = job.answers.ball;
  // A point within distance d of the query has a norm of at most 2 |q|^2 + 2 d.
  const R error = 4 * (2 * dimensions + 16) * std::numeric_limits<R>::epsilon();
  const R underflow = 16 * (dimensions + 1) * std::numeric_limits<R>::min();
  const auto largest_estimate = [&](int query, R distance) {
    return error < 1 ? distance + error * (distance + norms[query]) + underflow
                     : std::numeric_limits<R>::infinity();
  };
  for (int query = 0; query < job.count; ++query) {
    lists[query].begin(job.memory, query, kFilterQueries, size + kFilterSpares,
                       std::numeric_limits<R>::max());
    const R* const point = job.queries[job.rows[query]];
    R norm = 0;
#pragma omp simd reduction(+ : norm)
    for (int64_t axis = 0; axis < dimensions; ++axis) {
      const R centred = point[axis] - job.centre[axis];
      scaled[query][axis] = -2 * centred;
      norm += centred * centred;
    }
    norms[query] = norm;
  }

  // The panels are padded to whole bins with points whose norm is NaN.
  const Range candidates{0, round_up(job.candidates, kFilterPadding)};
  for (int64_t piece = 0; piece * kFilterCandidates < candidates.end; ++piece) {
    const Range columns = candidates.piece(piece, kFilterCandidates);
    const auto is_settled = [&](const List& list) {
      return list.worst() < static_cast<R>(job.order[columns.begin]);
    };
    if (Kept == Keep::kLowest && std::all_of(lists, lists + job.count, is_settled)) break;
    report.candidates += job.count * (std::min(columns.end, job.candidates) - columns.begin);
    job.multiply_tile({scaled.read_only(),
                       {},
                       job.panels + columns.begin * (1 + dimensions),
                       false,
                       products.columns({0, columns.size()})});
    for (int64_t first = 0; columns.begin + first < std::min(columns.end, job.candidates);
         first += kBin) {
      const Matrix<R> bin = products.columns({first, first + kBin});
      const int32_t* const ids = job.order + columns.begin + first;
      uint64_t wanting = 0;
      for (int query = 0; query < job.count; ++query) {
        Vector<R> estimate[List::kBinVectors];
        FRONTGI_UNROLL
        for (int v = 0; v < List::kBinVectors; ++v) {
          estimate[v] = relu(load_raw<List::kStep>(bin[query] + v * List::kStep) + norms[query]);
          if constexpr (Kept == Keep::kLowest)
            estimate[v] = index_keys<R>(estimate[v], largest_estimate(query, ball.reach),
                                        ids + v * List::kStep);
          store_raw<List::kStep>(bin[query] + v * List::kStep, estimate[v]);
        }
        wanting |= uint64_t{lists[query].wants(estimate)} << query;
      }
      offer_bin(lists, wanting, bin, ids);
    }
  }

  for (int query = 0; query < job.count; ++query) {
    List& list = lists[query];
    const int64_t row = job.rows[query];
    if (list.count() > size + 2 * kFilterSpares) list.cut_back();
    const R nearest_dropped = list.worst();
    measure_exactly(job.points, job.queries[row], list.ids(), list.count(), list.distances());
    if constexpr (Kept == Keep::kLowest) {
      for (int64_t place = 0; place < list.count(); ++place)
        list.distances()[place] = ball.key(list.distances()[place], list.ids()[place]);
    }
    list.keep_within(ball.largest_key());
    list.sort();
    const R last = list.count() >= size ? list.distances()[size - 1] : ball.largest_key();
    const bool none_dropped = nearest_dropped == std::numeric_limits<R>::max();
    job.answered[row] =
        none_dropped ||
        (Kept == Keep::kLowest ? last : largest_estimate(query, last)) < nearest_dropped;
    if (job.answered[row])
      write_row(job.answers, row, list.distances(), list.ids(), list.count(), report);
  }
}

template <class R>
void filter_tile(const FilterSearch<R>& job, SearchReport& report) {
  job.answers.ball.keep == Keep::kLowest ? filter_keeping<R, Keep::kLowest>(job, report)
                                         : filter_keeping<R, Keep::kNearest>(job, report);
}
