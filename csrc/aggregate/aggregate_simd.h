// Reduces rows of the graph, one register block of columns at a time.

#include "aggregate/reducers_simd.h"

// How many edges ahead a row is requested. About 80 lines in flight saturate both L3 and memory.
inline int64_t prefetch_distance(int64_t row_bytes) {
  return std::clamp<int64_t>(80 * kCacheLine / std::max<int64_t>(row_bytes, 1), 10, 32);
}

template <class T, template <class, class> class Reducer, bool Scaled>
class RowReduction {
 public:
  using R = Real<T>;

  FRONTGI_INLINE RowReduction(const Aggregation<T>& job, const RowTask<R>& task)
      : job_(job), task_(task), distance_(prefetch_distance(job.x.width * sizeof(T))) {}

  template <class Block>
  FRONTGI_INLINE void reduce(Block block, int64_t row) const {
    const Range edges = task_.chunk ? task_.chunk->edges : job_.graph.edges_of(row);
    Reducer<T, Block> reducer = begin(block, row, edges);
    if (edges.size() <= kHubEdges) [[likely]] {
      offer_edges(reducer, block, row, edges);
    } else {
      const int64_t first = task_.hubs.first_chunk_of(row);
      for (int64_t chunk = 0; chunk < ceil_div(edges.size(), kHubEdges); ++chunk) {
        reducer.merge(block, task_.hubs.partials, first + chunk);
      }
    }
    if (!task_.chunk) [[likely]] {
      if (job_.loop_weight) {
        reducer.offer(job_, message(job_.x.data + block.first, block, row, job_.loop_weight[row],
                                    kLoopWinner));
      }
      finish(reducer, block, row, edges);
    }
    write(reducer, block, row - task_.rows.begin);
  }

 private:
  static constexpr R kOne = 1;

  FRONTGI_INLINE int64_t skipped_source(int64_t row) const { return job_.loop_weight ? row : -1; }

  template <class Block>
  FRONTGI_INLINE Message<T, Block, Scaled> message(const T* columns, Block block, int64_t source,
                                                   R weight, int64_t edge) const {
    return {columns + source * job_.x.stride,
            block,
            Scaled ? job_.source_scale[source] : kOne,
            weight,
            source,
            edge};
  }

  template <class Block>
  FRONTGI_INLINE Reducer<T, Block> begin(Block block, int64_t row, Range edges) const {
    Reducer<T, Block> reducer;
    if constexpr (Reducer<T, Block>::kReadsRoot) reducer.begin_at(job_.root[row], block);
    if constexpr (Reducer<T, Block>::kPicksWinner) {
      int64_t first = edges.begin;
      while (first < edges.end && job_.graph.col[first] == skipped_source(row)) ++first;
      reducer.begin_with(first < edges.end ? first : job_.loop_weight ? kLoopWinner : kNoWinner);
    }
    return reducer;
  }

  // Written over pointers, so that the whole loop fits x86's sixteen integer registers.
  template <class Block>
  FRONTGI_INLINE void offer_edges(Reducer<T, Block>& reducer, Block block, int64_t row,
                                  Range edges) const {
    const int64_t step = job_.graph.col.step, skipped = skipped_source(row);
    const int32_t* col = job_.graph.col.words + edges.begin * step;
    const int32_t* const col_end = col + edges.size() * step;
    const R* weight = job_.edge_weight ? job_.edge_weight + edges.begin : &kOne;
    const int64_t weight_step = job_.edge_weight != nullptr;
    const T* const columns = opaque(job_.x.data + block.first);

    // Staggered, and across row ends: indices twice as far ahead as the rows that they name.
    const int64_t ahead = edges.end + 2 * distance_ < job_.graph.edges ? distance_ * step : 0;
    __builtin_prefetch(col_end + 2 * ahead);
    for (int64_t edge = edges.begin; col != col_end; col += step, weight += weight_step, ++edge) {
      const T* const wanted = columns + col[ahead] * job_.x.stride;
      FRONTGI_UNROLL
      for (int column = 0; column < Block::kVectors * Block::kLanes;
           column += kCacheLine / sizeof(T)) {
        __builtin_prefetch(wanted + column);
      }
      if constexpr (Scaled) __builtin_prefetch(job_.source_scale + col[ahead]);
      if (*col != skipped) [[likely]]
        reducer.offer(job_, message(columns, block, *col, *weight, edge));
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
    const auto load_block = [&](const auto* values, int v) {
      return load<Block::kLanes>(values + block.first + block.offset(v));
    };
    R scale = job_.target_scale ? job_.target_scale[row] : 1;
    if (job_.reduce == Reduce::kMean) scale /= std::max<int64_t>(message_count(row, edges), 1);
    if (job_.reduce == Reduce::kMin) scale = -scale;
    const bool empty = reducer.kPicksWinner && edges.size() == 0 && !job_.loop_weight;
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v)
      reducer.value[v] = empty ? V{} : reducer.value[v] * scale;

    if (job_.root_scale) {
      const V factor = splat<V>(*job_.root_scale[row]);
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v)
        reducer.value[v] = multiply_add(factor, load_block(job_.root[row], v), reducer.value[v]);
    }
    if (job_.bias) {
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v) reducer.value[v] += load_block(job_.bias, v);
    }
    if (job_.relu) {
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v) reducer.value[v] = relu(reducer.value[v]);
    }
  }

  template <class Block>
  FRONTGI_INLINE void write(const Reducer<T, Block>& reducer, Block block, int64_t row) const {
    constexpr int kWidth = Block::kLanes;
    R* const values = opaque(task_.out.values[row] + block.first);
    FRONTGI_UNROLL
    for (int v = 0; v < Block::kVectors; ++v) {
      store<kWidth>(values + block.offset(v), reducer.value[v]);
      if constexpr (Reducer<T, Block>::kPicksWinner) {
        if (!task_.out.winner) continue;
        store_raw<kWidth>(task_.out.winner[row] + block[v],
                          __builtin_convertvector(reducer.winner[v], Vector<int32_t, kWidth>));
      }
    }
  }

  const Aggregation<T> job_;
  const RowTask<R> task_;
  const int64_t distance_;
};

template <class T, template <class, class> class Reducer, bool Scaled, int BlockVectors>
[[gnu::flatten, gnu::noinline]] void reduce_rows(const Aggregation<T>& job,
                                                 const RowTask<Real<T>>& task) {
  const RowReduction<T, Reducer, Scaled> reduction(job, task);
  for (int64_t row = task.rows.begin; row < task.rows.end; ++row) {
    for_each_column_block<Real<T>, BlockVectors>(job.x.width,
                                                 [&](auto block) { reduction.reduce(block, row); });
  }
}

// Eight sums hide the latency of two FMA pipes. A max also carries its winners.
template <class T>
void aggregate_rows(const Aggregation<T>& job, const RowTask<Real<T>>& task) {
  if (job.reduce == Reduce::kRouted) {
    reduce_rows<T, RoutedSum, false, 4>(job, task);
  } else if (job.reduce == Reduce::kDifference) {
    if constexpr (std::is_same_v<T, Real<T>>) reduce_rows<T, DifferenceSum, false, 2>(job, task);
  } else if (job.picks_winner()) {
    job.source_scale ? reduce_rows<T, Max, true, 4>(job, task)
                     : reduce_rows<T, Max, false, 4>(job, task);
  } else {
    job.source_scale ? reduce_rows<T, Sum, true, 8>(job, task)
                     : reduce_rows<T, Sum, false, 8>(job, task);
  }
}
