// The uses of a padded [queries, k] table of neighbours.

#include "aggregate/aggregation.h"
#include "cuda/kernels.h"
#include "cuda/runtime/device.h"

namespace frontgi::gpu {
namespace {

__global__ void mark_full_rows(NeighbourTable table, int64_t queries, int64_t* marks) {
  if (thread_index() < queries) marks[thread_index()] = table.is_full(thread_index());
}

__global__ void write_slots(NeighbourTable table, int64_t queries, const int64_t* before,
                            int32_t* slots) {
  const int64_t query = thread_index();
  if (query < queries) slots[query] = table.is_full(query) ? before[query] : -1;
}

__global__ void count_neighbours(NeighbourTable table, int64_t queries, int64_t* counts) {
  const int64_t query = thread_index();
  if (query < queries && table.slot_of(query) >= 0)
    counts[query] = table.length(table.slot_of(query));
}

// A warp per query.
__global__ void write_edges(NeighbourTable table, int64_t queries, const int64_t* starts,
                            int64_t* neighbour, int64_t* query) {
  const int64_t row = thread_index() / kWarp, slot = row < queries ? table.slot_of(row) : -1;
  if (slot < 0) return;
  for (int64_t column = lane_index(); column < table.index.width && table.index[slot][column] >= 0;
       column += kWarp) {
    neighbour[starts[row] + column] = table.index[slot][column];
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

void slot_full_rows(const Gpu& gpu, const NeighbourTable& table, int64_t queries, int32_t* slots) {
  const DeviceBuffer<int64_t> marks(gpu, queries);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(queries), mark_full_rows, table, queries, marks.data());
  exclusive_sum(gpu, marks.data(), queries);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(queries), write_slots, table, queries, marks.data(), slots);
}

// A later table's row begins with the earlier one's, so it may simply overwrite it.
void list_edges(const Gpu& gpu, std::span<const NeighbourTable> tables, int64_t queries,
                int64_t* neighbour, int64_t* query) {
  const DeviceBuffer<int64_t> starts(gpu, queries);
  for (const NeighbourTable& table : tables)
    FRONTGI_LAUNCH(gpu, Grid::of_threads(queries), count_neighbours, table, queries, starts.data());
  exclusive_sum(gpu, starts.data(), queries);
  for (const NeighbourTable& table : tables) {
    FRONTGI_LAUNCH(gpu, Grid::of_threads(queries * kWarp), write_edges, table, queries,
                   starts.data(), neighbour, query);
  }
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
