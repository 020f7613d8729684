// Reduces a tile of the graph's rows, one register block of columns at a time.

#include "aggregate/reducers_simd.h"

constexpr int kSumVectors = sum_vectors(kVectorBytes);

// How many edges ahead a row is requested. About 80 lines in flight saturate both L3 and memory on
// Zen 3, and the cores that have AVX-512 keep track of more than twice as many.
constexpr int64_t prefetch_distance(int64_t row_bytes) {
  constexpr int64_t kLines = kVectorBytes == 64 ? 192 : 80;
  return std::clamp<int64_t>(kLines * kCacheLine / std::max<int64_t>(row_bytes, 1), 10,
                             kLines * 3 / 10);
}

template <class T, template <class, class> class Reducer, class Factors, class Block>
class BlockReduction {
 public:
  using R = Real<T>;

  FRONTGI_INLINE BlockReduction(const Aggregation<T>& job, const RowTask<R>& task, Block block)
      : job_(job),
        task_(task),
        block_(block),
        columns_(reinterpret_cast<const char*>(job.x.data + block.first)),
        row_bytes_(job.x.stride * sizeof(T)) {}

  FRONTGI_INLINE void reduce(int64_t row, Range edges) const {
    State reducer = begin(row, edges);
    if (edges.size() <= kHubEdges) [[likely]] {
      offer_edges(reducer, row, edges);
    } else {
      const int64_t first = task_.hubs.first_chunk_of(row);
      for (int64_t chunk = 0; chunk < ceil_div(edges.size(), kHubEdges); ++chunk) {
        reducer.merge(block_, task_.hubs.partials, first + chunk);
      }
    }
    if (!task_.chunk) [[likely]] {
      if (job_.loop_weight)
        reducer.offer(job_, message<true>(row, job_.loop_weight[row], kLoopWinner));
      finish(reducer, row, edges);
    }
    write(reducer, row - task_.rows.begin);
  }

 private:
  using State = Reducer<T, Block>;
  static constexpr R kOne = 1;
  static constexpr int64_t kBlockBytes = Block::kVectors * Block::kLanes * sizeof(T);
  static constexpr int64_t kDistance = prefetch_distance(kBlockBytes);

  FRONTGI_INLINE int64_t skipped_source(int64_t row) const { return job_.loop_weight ? row : -1; }

  template <bool Weighted>
  FRONTGI_INLINE Message<T, Block, Factors::kScaled, Weighted> message(int64_t source, R weight,
                                                                       int64_t edge) const {
    return {opaque(reinterpret_cast<const T*>(columns_ + source * row_bytes_)),
            block_,
            Factors::kScaled ? job_.source_scale[source] : kOne,
            weight,
            source,
            edge};
  }

  FRONTGI_INLINE State begin(int64_t row, Range edges) const {
    State reducer;
    if constexpr (State::kReadsRoot) reducer.begin_at(job_.root[row], block_);
    if constexpr (State::kPicksWinner) {
      int64_t first = edges.begin;
      while (first < edges.end && job_.graph.col[first] == skipped_source(row)) ++first;
      reducer.begin_with(first < edges.end ? first : job_.loop_weight ? kLoopWinner : kNoWinner);
    }
    return reducer;
  }

  // Written over pointers, so that the whole loop fits x86's sixteen integer registers.
  FRONTGI_INLINE void offer_edges(State& reducer, int64_t row, Range edges) const {
    const int64_t step = job_.graph.col.step, skipped = skipped_source(row);
    const int32_t* col = job_.graph.col.words + edges.begin * step;
    const int32_t* const col_end = job_.graph.col.words + edges.end * step;
    const bool has_weights = Factors::kWeighted && job_.edge_weight;
    const R* weight = has_weights ? job_.edge_weight + edges.begin : &kOne;

    // Staggered, and across row ends: indices twice as far ahead as the rows that they name.
    const int64_t ahead = edges.end + 2 * kDistance < task_.prefetch_end ? kDistance * step : 0;
    __builtin_prefetch(col_end + 2 * ahead);
    for (int64_t edge = edges.begin; col != col_end; col += step, weight += has_weights, ++edge) {
      const int64_t later = col[ahead], source = *col;
      const char* const wanted = opaque(columns_ + later * row_bytes_);
      FRONTGI_UNROLL
      for (int offset = 0; offset < kBlockBytes; offset += kCacheLine)
        __builtin_prefetch(wanted + offset);
      if constexpr (Factors::kScaled) __builtin_prefetch(job_.source_scale + later);
      if (source != skipped) [[likely]]
        reducer.offer(job_, message<Factors::kWeighted>(source, *weight, edge));
    }
  }

  FRONTGI_INLINE int64_t message_count(int64_t row, Range edges) const {
    if (!job_.loop_weight) return edges.size();
    int64_t count = 1;
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) count += job_.graph.col[edge] != row;
    return count;
  }

  FRONTGI_INLINE void finish(State& reducer, int64_t row, Range edges) const {
    using V = Vector<R, Block::kLanes>;
    const auto load_block = [&](const auto* values, int v) {
      return load<Block::kLanes>(values + block_.offset(v));
    };
    R scale = job_.target_scale ? job_.target_scale[row] : 1;
    if (job_.reduce == Reduce::kMean) scale /= std::max<int64_t>(message_count(row, edges), 1);
    if (State::kPicksWinner && job_.reduce == Reduce::kMin) scale = -scale;
    const bool empty = State::kPicksWinner && edges.size() == 0 && !job_.loop_weight;
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v)
      reducer.value[v] = empty ? V{} : reducer.value[v] * scale;

    if (job_.root_scale) {
      const V factor = splat<V>(*job_.root_scale[row]);
      const T* const root = opaque(job_.root[row] + block_.first);
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v)
        reducer.value[v] = multiply_add(factor, load_block(root, v), reducer.value[v]);
    }
    if (job_.bias) {
      const R* const bias = opaque(job_.bias + block_.first);
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v) reducer.value[v] += load_block(bias, v);
    }
    if (job_.relu) {
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v) reducer.value[v] = relu(reducer.value[v]);
    }
  }

  FRONTGI_INLINE void write(const State& reducer, int64_t row) const {
    constexpr int kWidth = Block::kLanes;
    R* const values = opaque(task_.out.values[row] + block_.first);
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      store<kWidth>(values + block_.offset(v), reducer.value[v]);
      if constexpr (State::kPicksWinner) {
        if (!task_.out.winner) continue;
        store_raw<kWidth>(task_.out.winner[row] + block_[v],
                          __builtin_convertvector(reducer.winner[v], Vector<int32_t, kWidth>));
      }
    }
  }

  const Aggregation<T> job_;
  const RowTask<R> task_;
  const Block block_;
  const char* const columns_;
  const int64_t row_bytes_;
};

// A function for each shape of block, so that each has all the registers to itself.
template <class T, template <class, class> class Reducer, class Factors, class Block>
[[gnu::flatten, gnu::noinline]] void reduce_block(const Aggregation<T>& job,
                                                  const RowTask<Real<T>>& task, Block block) {
  const BlockReduction<T, Reducer, Factors, Block> reduction(job, task, block);
  const Ids rowptr = job.graph.rowptr;
  const Range rows = task.rows;
  Range edges = task.chunk ? task.chunk->edges : job.graph.edges_of(rows.begin);
  for (int64_t row = rows.begin;; edges = {edges.end, rowptr[row + 1]}) {
    reduction.reduce(row, edges);
    if (++row == rows.end) return;
  }
}

template <bool Scaled, bool Weighted>
struct EdgeFactors {
  static constexpr bool kScaled = Scaled, kWeighted = Weighted;
};

template <class T, template <class, class> class Reducer, int Vectors, bool Scaled = false,
          bool Weighted = true>
void reduce_rows(const Aggregation<T>& job, const RowTask<Real<T>>& task) {
  for_each_column_block<Real<T>, Vectors>(job.x.width, [&](auto block) {
    reduce_block<T, Reducer, EdgeFactors<Scaled, Weighted>>(job, task, block);
  });
}

// The task has at least one row. A max also carries its winners, so its blocks are narrower.
template <class T>
void aggregate_rows(const Aggregation<T>& job, const RowTask<Real<T>>& task) {
  if (job.reduce == Reduce::kRouted) {
    reduce_rows<T, RoutedSum, 4>(job, task);
  } else if (job.reduce == Reduce::kDifference) {
    if constexpr (std::is_same_v<T, Real<T>>) reduce_rows<T, DifferenceSum, 2>(job, task);
  } else if (job.picks_winner()) {
    job.source_scale ? reduce_rows<T, Max, 4, true>(job, task) : reduce_rows<T, Max, 4>(job, task);
  } else if (job.edge_weight) {
    job.source_scale ? reduce_rows<T, Sum, kSumVectors, true>(job, task)
                     : reduce_rows<T, Sum, kSumVectors>(job, task);
  } else {
    job.source_scale ? reduce_rows<T, Sum, kSumVectors, true, false>(job, task)
                     : reduce_rows<T, Sum, kSumVectors, false, false>(job, task);
  }
}
