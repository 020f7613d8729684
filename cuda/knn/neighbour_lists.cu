// The uses of a padded [queries, k] table of neighbours.

#include "aggregate/aggregation.h"
#include "cuda/kernels.h"
#include "cuda/runtime/device.h"

namespace frontgi::gpu {
namespace {

__global__ void measure_rows(Matrix<const int64_t> table, int64_t* lengths) {
  const int64_t row = thread_index();
  if (row < table.rows) lengths[row] = unpadded_length(table[row], table.width);
}

// A warp per query.
__global__ void write_edges(Matrix<const int64_t> table, const int64_t* starts, int64_t* neighbour,
                            int64_t* query) {
  const int64_t row = thread_index() / kWarp;
  if (row >= table.rows) return;
  for (int64_t column = lane_index(); column < table.width && table[row][column] >= 0;
       column += kWarp) {
    neighbour[starts[row] + column] = table[row][column];
    query[starts[row] + column] = row;
  }
}

// An index past the sources becomes -1, which every reader of a CSR refuses.
__global__ void write_col(Matrix<const int64_t> index, int64_t sources, int32_t* col) {
  const int64_t row = thread_index() / index.width, column = thread_index() % index.width;
  if (row >= index.rows) return;
  const int64_t source = index[row][column];
  col[thread_index()] = source < 0 ? sources : source < sources ? source : -1;
}

// A thread per element of h's width. Repeating the exponential costs less than sharing it.
template <class T>
__global__ void reduce_neighbours(GravNetReduction<T> job) {
  using R = Real<T>;
  const int64_t width = job.h.width, k = job.index.width;
  const int64_t row = thread_index() / width, feature = thread_index() % width;
  if (row >= job.index.rows) return;
  R sum = 0, most = 0;
  int32_t winner = kNoWinner, count = 0;
  for (int64_t column = 0; column < k; ++column) {
    const int64_t source = job.index[row][column];
    if (source < 0) continue;
    const R weight = std::exp(-kGravNetFalloff * job.distance[row][column]);
    const R value = source < job.h.rows ? widen(job.h[source][feature]) : kNan<R>,
            weighted = weight * value;
    sum = std::fma(weight, value, sum);
    if (count++ == 0 || (!(weighted <= most) && most == most)) {
      most = weighted;
      winner = row * k + column;
    }
  }
  job.out[row][feature] = narrow<T>(sum / greater(count, 1));
  job.out[row][width + feature] = narrow<T>(most);
  job.winner[row][feature] = winner;
}

}  // namespace

void list_edges(const Gpu& gpu, Matrix<const int64_t> table, int64_t* neighbour, int64_t* query) {
  const DeviceBuffer<int64_t> starts(gpu, table.rows);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(table.rows), measure_rows, table, starts.data());
  exclusive_sum(gpu, starts.data(), table.rows);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(table.rows * kWarp), write_edges, table, starts.data(),
                 neighbour, query);
}

void neighbour_col(const Gpu& gpu, Matrix<const int64_t> index, int64_t sources, int32_t* col) {
  FRONTGI_LAUNCH(gpu, Grid::of_threads(index.rows * index.width), write_col, index, sources, col);
}

template <class T>
void gravnet_reduce(const Gpu& gpu, const GravNetReduction<T>& job) {
  FRONTGI_LAUNCH(gpu, Grid::of_threads(job.index.rows * job.h.width), reduce_neighbours<T>, job);
}

#define FRONTGI_INSTANTIATE(T) template void gravnet_reduce(const Gpu&, const GravNetReduction<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
