#include "cuda/walk/edge_runs.h"
#include "programs/aggregation_jobs.h"

namespace frontgi::gpu {
namespace {

template <class T, int Columns>
__global__ void __launch_bounds__(256, 4)
    dot_edges(const __grid_constant__ EdgeDot<T> job, int lanes) {
  using R = Real<T>;
  const Csr& graph = job.graph;
  const int64_t first = thread_index() / lanes * kRunEdges;
  const int lane = threadIdx.x % lanes;
  EdgeCursor cursor(graph);
  for (int64_t edge = first; edge < first + kRunEdges; ++edge) {
    R sum = 0;
    if (edge < graph.edges) {
      const Ends ends = cursor.ends_of(edge);
      const int32_t row = ends.row, source = ends.source;
      const int64_t width = job.skip_loops && source == row ? 0 : job.at_source.width;
      for (int64_t column = lane * Columns; column < width; column += lanes * Columns) {
        const auto left = load_packet<Columns>(job.at_target[row] + column),
                   right = load_packet<Columns>(job.at_source[source] + column);
        FRONTGI_UNROLL
        for (int c = 0; c < Columns; ++c) {
          if (!job.winner || job.winner[row][column + c] == edge)
            sum = std::fma(widen(left.at[c]), widen(right.at[c]), sum);
        }
      }
    }
    sum = sum_lanes(sum, lanes);
    if (lane == 0 && edge < graph.edges) job.out[edge] = sum;
  }
}

}  // namespace

template <class T>
void edge_dot(const Gpu& gpu, const EdgeDot<T>& job) {
  constexpr int kFull = kFullPacket<T>;
  const bool full = has_packets_of(job.at_target, kFull) && has_packets_of(job.at_source, kFull);
  const int lanes = lanes_for(job.at_source.width / (full ? kFull : 1));
  const Grid grid = Grid::of_threads(ceil_div(job.graph.edges, kRunEdges) * lanes);
  launch(gpu, "dot_edges", grid, full ? dot_edges<T, kFull> : dot_edges<T, 1>, job, lanes);
}

#define FRONTGI_INSTANTIATE(T) template void edge_dot(const Gpu&, const EdgeDot<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
