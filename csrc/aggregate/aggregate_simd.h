// Reduces rows of the graph, one register block of columns at a time.

#include "aggregate/reducers_simd.h"

// An optional factor, read without a branch: when absent, every index finds the same 1.
template <class R>
class Factors {
 public:
  FRONTGI_INLINE explicit Factors(const R* values)
      : values_(values ? values : &kOne), mask_(values ? -1 : 0) {}
  FRONTGI_INLINE const R& operator[](int64_t index) const { return values_[index & mask_]; }

 private:
  static constexpr R kOne = 1;
  const R* values_;
  int64_t mask_;
};

// How many edges ahead a row is requested. A core keeps about 24 misses in flight.
constexpr int64_t kPrefetchEdges = 12;

template <class T, template <class, class> class Reducer>
class RowReduction {
 public:
  using R = Real<T>;

  FRONTGI_INLINE explicit RowReduction(const Aggregation<T>& job)
      : job_(job),
        edge_weight_(job.edge_weight),
        source_scale_(job.source_scale),
        target_scale_(job.target_scale) {}

  template <class Block>
  FRONTGI_INLINE void reduce_chunk(Block block, const HubChunk& chunk, Aggregated<R> out) const {
    Reducer<T, Block> reducer = begin<Block>(chunk.row, chunk.edges);
    offer_edges(reducer, block, chunk.row, chunk.edges);
    write(reducer, block, out, 0);
  }

  template <class Block>
  FRONTGI_INLINE void reduce_row(Block block, const HubPartials<R>& hubs, int64_t row,
                                 Aggregated<R> out, int64_t out_row) const {
    const Range edges = job_.graph.edges_of(row);
    Reducer<T, Block> reducer = begin<Block>(row, edges);
    if (edges.size() <= kHubEdges) [[likely]] {
      offer_edges(reducer, block, row, edges);
    } else {
      const int64_t first = hubs.first_chunk_of(row);
      for (int64_t chunk = 0; chunk < ceil_div(edges.size(), kHubEdges); ++chunk) {
        reducer.merge(block, hubs.partials, first + chunk);
      }
    }
    if (job_.loop_weight) {
      reducer.offer(job_, block, row, job_.loop_weight[row] * source_scale_[row], kLoopWinner);
    }
    finish(reducer, block, row, edges);
    write(reducer, block, out, out_row);
  }

 private:
  FRONTGI_INLINE int64_t skipped_source(int64_t row) const { return job_.loop_weight ? row : -1; }

  template <class Block>
  FRONTGI_INLINE Reducer<T, Block> begin(int64_t row, Range edges) const {
    Reducer<T, Block> reducer;
    if constexpr (reducer.kPicksWinner) {
      int64_t first = edges.begin;
      while (first < edges.end && job_.graph.col[first] == skipped_source(row)) ++first;
      reducer.begin_with(first < edges.end ? first : job_.loop_weight ? kLoopWinner : kNoWinner);
    }
    return reducer;
  }

  template <class Block>
  FRONTGI_INLINE void offer_edges(Reducer<T, Block>& reducer, Block block, int64_t row,
                                  Range edges) const {
    const Ids col = job_.graph.col;
    const int64_t skipped = skipped_source(row);
    const int64_t last_prefetching = job_.graph.edges - 2 * kPrefetchEdges;
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
      // Staggered, and across row ends: the index two strides ahead, the row that it names one.
      if (edge < last_prefetching) [[likely]] {
        __builtin_prefetch(col.words + (edge + 2 * kPrefetchEdges) * col.step);
        const T* const ahead = job_.x[col[edge + kPrefetchEdges]] + block.first;
        FRONTGI_UNROLL
        for (int column = 0; column < Block::kVectors * Block::kLanes;
             column += kCacheLine / sizeof(T)) {
          __builtin_prefetch(ahead + column);
        }
      }
      const int64_t source = col[edge];
      if (source == skipped) [[unlikely]]
        continue;
      reducer.offer(job_, block, source, edge_weight_[edge] * source_scale_[source], edge);
    }
  }

  FRONTGI_INLINE int64_t message_count(int64_t row, Range edges) const {
    if (!job_.loop_weight) return edges.size();
    int64_t count = 1;
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) count += job_.graph.col[edge] != row;
    return count;
  }

  template <class Block>
  FRONTGI_INLINE void finish(Reducer<T, Block>& reducer, Block block, int64_t row,
                             Range edges) const {
    using V = Vector<R, Block::kLanes>;
    R scale = target_scale_[row];
    if (job_.reduce == Reduce::kMean) scale /= std::max<int64_t>(message_count(row, edges), 1);
    if (job_.reduce == Reduce::kMin) scale = -scale;
    const bool empty = reducer.kPicksWinner && edges.size() == 0 && !job_.loop_weight;
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v)
      reducer.value[v] = empty ? V{} : reducer.value[v] * scale;

    if (job_.root) {
      const V factor = splat<V>(job_.root_scale ? *job_.root_scale[row] : R(1));
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v) {
        reducer.value[v] =
            multiply_add(factor, load<Block::kLanes>(job_.root[row] + block[v]), reducer.value[v]);
      }
    }
    if (job_.bias) {
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v)
        reducer.value[v] += load<Block::kLanes>(job_.bias + block[v]);
    }
    if (job_.relu) {
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v) reducer.value[v] = relu(reducer.value[v]);
    }
  }

  template <class Block>
  FRONTGI_INLINE static void write(const Reducer<T, Block>& reducer, Block block, Aggregated<R> out,
                                   int64_t row) {
    constexpr int kWidth = Block::kLanes;
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      store<kWidth>(out.values[row] + block[v], reducer.value[v]);
      if constexpr (Reducer<T, Block>::kPicksWinner) {
        if (!out.winner) continue;
        store_raw<kWidth>(out.winner[row] + block[v],
                          __builtin_convertvector(reducer.winner[v], Vector<int32_t, kWidth>));
      }
    }
  }

  const Aggregation<T> job_;
  const Factors<R> edge_weight_, source_scale_, target_scale_;
};

// Eight sums hide the latency of two FMA pipes. A max also carries its winners.
template <template <class, class> class Reducer>
constexpr int kBlockVectors = 4;
template <>
constexpr int kBlockVectors<Sum> = 8;

template <class T, template <class, class> class Reducer>
[[gnu::flatten]] void reduce_rows(const Aggregation<T>& job, const HubPartials<Real<T>>& hubs,
                                  Range rows, Aggregated<Real<T>> out) {
  const RowReduction<T, Reducer> reduction(job);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for_each_column_block<Real<T>, kBlockVectors<Reducer>>(job.x.width, [&](auto block) {
      reduction.reduce_row(block, hubs, row, out, row - rows.begin);
    });
  }
}

template <class T, template <class, class> class Reducer>
[[gnu::flatten]] void reduce_chunk(const Aggregation<T>& job, const HubChunk& chunk,
                                   Aggregated<Real<T>> out) {
  const RowReduction<T, Reducer> reduction(job);
  for_each_column_block<Real<T>, kBlockVectors<Reducer>>(
      job.x.width, [&](auto block) { reduction.reduce_chunk(block, chunk, out); });
}

template <class T>
void aggregate_rows(const Aggregation<T>& job, const HubPartials<Real<T>>& hubs, Range rows,
                    Aggregated<Real<T>> out) {
  if (job.picks_winner()) return reduce_rows<T, Max>(job, hubs, rows, out);
  if (job.reduce == Reduce::kRouted) return reduce_rows<T, RoutedSum>(job, hubs, rows, out);
  reduce_rows<T, Sum>(job, hubs, rows, out);
}

template <class T>
void aggregate_chunk(const Aggregation<T>& job, const HubChunk& chunk, Aggregated<Real<T>> out) {
  if (job.picks_winner()) return reduce_chunk<T, Max>(job, chunk, out);
  if (job.reduce == Reduce::kRouted) return reduce_chunk<T, RoutedSum>(job, chunk, out);
  reduce_chunk<T, Sum>(job, chunk, out);
}
