// The uses of a padded [queries, k] table of neighbours.

#include "cuda/runtime/device.h"
#include "programs/aggregation_jobs.h"
#include "programs/knn_jobs.h"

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

// A thread per entry of the table, and one more for each row.
template <class T>
__global__ void list_weighted_edges(GravNetReduction<T> job, int32_t* rowptr, int32_t* col,
                                    Real<T>* weight) {
  const int64_t k = job.index.width, row = thread_index() / (k + 1),
                column = thread_index() % (k + 1);
  if (column == k && row <= job.index.rows) rowptr[row] = row * k;
  if (column < k && row < job.index.rows) job.list_edge(row, column, col, weight);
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
  const int64_t rows = job.index.rows, k = job.index.width;
  const DeviceBuffer<int32_t> rowptr(gpu, rows + 1), col(gpu, rows * k);
  const DeviceBuffer<Real<T>> weight(gpu, rows * k);
  FRONTGI_LAUNCH(gpu, Grid::of_threads((rows + 1) * (k + 1)), list_weighted_edges<T>, job,
                 rowptr.data(), col.data(), weight.data());
  mean_and_max(gpu, MeanAndMax<T>{job.graph(rowptr.data(), col.data()), job.h, weight.data()},
               Sink<T>{job.out, job.winner});
}

#define FRONTGI_INSTANTIATE(T) template void gravnet_reduce(const Gpu&, const GravNetReduction<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
