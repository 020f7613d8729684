// GravNet's weighting, mean and max in one pass over each query's neighbours.

// `weights` has room for one row of the distances.
template <class T>
[[gnu::flatten]] void gravnet_rows(const GravNetReduction<T>& job, Range rows, Real<T>* weights) {
  using R = Real<T>;
  const int64_t k = job.index.width, width = job.h.width;
  const Aggregation<T> as_max{.graph = {}, .x = job.h, .reduce = Reduce::kMax};
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t* const index = job.index[row];
    int64_t count = 0, first = kNoWinner;
    for (int64_t column = k - 1; column >= 0; --column) {
      if (index[column] < 0) continue;
      __builtin_prefetch(job.h[index[column]]);
      __builtin_prefetch(job.h[index[column]] + width - 1);
      weights[column] = std::exp(-kGravNetFalloff * job.distance[row][column]);
      first = row * k + column;
      ++count;
    }
    for_each_column_block<R, 3>(width, [&]<class Block>(Block block) {
      Sum<T, Block> sum;
      Max<T, Block> max;
      max.begin_with(first);
      for (int64_t column = 0; column < k; ++column) {
        if (index[column] < 0) continue;
        const Message<T, Block, false, true> message{job.h[index[column]] + block.first,
                                                     block,
                                                     1,
                                                     weights[column],
                                                     index[column],
                                                     row * k + column};
        sum.offer(as_max, message);
        max.offer(as_max, message);
      }
      constexpr int kWidth = Block::kLanes;
      FRONTGI_UNROLL
      for (int v = 0; v < Block::kVectors; ++v) {
        store<kWidth>(job.out[row] + block[v], sum.value[v] / R(std::max<int64_t>(count, 1)));
        store<kWidth>(job.out[row] + width + block[v], count ? max.value[v] : sum.value[v]);
        store_raw<kWidth>(job.winner[row] + block[v],
                          __builtin_convertvector(max.winner[v], Vector<int32_t, kWidth>));
      }
    });
  }
}
