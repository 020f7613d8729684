#include "cuda/aggregate/row_reduction.h"
#include "cuda/kernels.h"

namespace frontgi::gpu {
namespace {

// Gathers hide their latency behind other warps. The plain float sum fits 48 registers, so five
// blocks fit a multiprocessor; the other kernels would spill.
template <class T, Kind Reduction>
constexpr int kResidentBlocks = std::is_same_v<T, float> && Reduction == Kind::kSum ? 5 : 3;

// A group of lanes takes one row of one slice of the columns. Blocks run roughly in order and
// slices are outermost, so at any time the whole GPU gathers from one slice.
struct Layout {
  int lane_bits, columns_per_lane;
  int64_t rows, slices, blocks_per_slice;

  Grid grid() const { return {slices * blocks_per_slice}; }

  struct Place {
    int64_t row, column;
  };
  __device__ Place place() const {
    const uint32_t blocks = blocks_per_slice, slice = blockIdx.x / blocks;
    const int64_t thread = int64_t{blockIdx.x - slice * blocks} * blockDim.x + threadIdx.x;
    const int64_t packet = (int64_t{slice} << lane_bits) + (thread & ((1 << lane_bits) - 1));
    return {thread >> lane_bits, packet * columns_per_lane};
  }
};

template <class T>
Layout layout_for(const Gpu& gpu, const Aggregation<T>& job, int64_t rows, int columns_per_lane) {
  const int64_t packets = ceil_div(job.x.width, columns_per_lane),
                packet_bytes = columns_per_lane * sizeof(T);
  int lanes = lanes_for(packets);
  // Where rows are read many times, narrow the slice until it fits half of L2, but not below the
  // 128 bytes that L2 serves at once.
  const auto fits = [&](int64_t row_bytes) {
    return job.graph.sources * row_bytes <= gpu.limits.l2_bytes / 2;
  };
  if (job.graph.edges >= 16 * job.graph.sources && fits(128)) {
    while (!fits(lanes * packet_bytes)) lanes /= 2;
  }
  return {std::countr_zero(static_cast<uint32_t>(lanes)), columns_per_lane, rows,
          ceil_div(packets, lanes), Grid::of_threads(rows * lanes).blocks};
}

template <class T, int Columns, Kind Reduction>
__global__ void __launch_bounds__(256, kResidentBlocks<T, Reduction>)
    reduce_hub_chunks(const __grid_constant__ Aggregation<T> job, Hubs<Real<T>> hubs,
                      Layout layout) {
  const auto [slot, column] = layout.place();
  if (slot >= hubs.slots || column >= job.x.width) return;
  // A hub whose first chunk begins in a window reaches the next one; any other was there at its
  // start.
  const int64_t window = slot / 2, probe = (window + slot % 2) * hubs.chunk_edges;
  const int64_t row = probe < job.graph.edges ? checked_row_of(job.graph, probe) : -1;
  const CheckedEdges edges = row >= 0 ? checked_edges(job.graph, row) : CheckedEdges{};
  const int64_t chunk = window - edges.begin / hubs.chunk_edges,
                begin = edges.begin + chunk * hubs.chunk_edges;
  const bool exists =
      edges.size() > hubs.chunk_edges && (slot % 2 ? chunk == 0 : chunk > 0) && begin < edges.end;
  if (column == 0) hubs.owner[slot] = exists ? row : -1;
  if (!exists) return;

  RowReduction<T, Columns, Reduction> reduction(job, row, column);
  reduction.reduce_chunk(begin, lesser<int64_t>(begin + hubs.chunk_edges, edges.end));
  reduction.write(hubs.partials, slot);
}

template <class T, int Columns, Kind Reduction>
__global__ void __launch_bounds__(256, kResidentBlocks<T, Reduction>)
    reduce_rows(const __grid_constant__ Aggregation<T> job, Hubs<Real<T>> hubs, Layout layout,
                Aggregated<T> out) {
  const auto [row, column] = layout.place();
  if (row >= layout.rows || column >= job.x.width) return;
  RowReduction<T, Columns, Reduction> reduction(job, row, column);
  reduction.reduce_row(hubs);
  reduction.write(out, row);
}

// Calls visit.operator()<Columns, Reduction>().
template <class T, class Visit>
void dispatch(const Aggregation<T>& job, bool full_packets, const Visit& visit) {
  const auto with_kind = [&]<Kind Reduction>() {
    full_packets ? visit.template operator()<kFullPacket<T>, Reduction>()
                 : visit.template operator()<1, Reduction>();
  };
  if (job.picks_winner()) return with_kind.template operator()<Kind::kMax>();
  if (job.reduce == Reduce::kRouted) return with_kind.template operator()<Kind::kRouted>();
  if constexpr (std::is_same_v<T, Real<T>>) {
    if (job.reduce == Reduce::kDifference)
      return with_kind.template operator()<Kind::kDifference>();
  }
  with_kind.template operator()<Kind::kSum>();
}

}  // namespace

template <class T>
ReducedHubs<T>::ReducedHubs(const Gpu& gpu, const Aggregation<T>& job) {
  // A thread walks 128 edges in some tens of microseconds. Growing with the width keeps the partial
  // results at a few bytes per edge.
  const int64_t width = job.x.width, chunk_edges = std::max<int64_t>(128, width);
  const int64_t slots =
      job.graph.edges > chunk_edges ? 2 * ceil_div(job.graph.edges, chunk_edges) : 0;
  values_ = {gpu, slots * width};
  winners_ = {gpu, job.picks_winner() ? slots * width : 0};
  owners_ = {gpu, slots};
  hubs_ = {static_cast<uint32_t>(chunk_edges),
           slots,
           {{values_.data(), slots, width, width}, {winners_.data(), slots, width, width}},
           owners_.data()};
  dispatch(job, has_full_packets(job), [&]<int Columns, Kind Reduction>() {
    const Layout layout = layout_for(gpu, job, slots, Columns);
    launch(gpu, "reduce_hub_chunks", layout.grid(), reduce_hub_chunks<T, Columns, Reduction>, job,
           hubs_, layout);
  });
}

template <class T>
void aggregate(const Gpu& gpu, const Aggregation<T>& job, Aggregated<T> out) {
  const ReducedHubs<T> hubs(gpu, job);
  dispatch(job, has_full_packets(job) && has_packets_of(out.values, kFullPacket<T>),
           [&]<int Columns, Kind Reduction>() {
             const Layout layout = layout_for(gpu, job, job.graph.targets, Columns);
             launch(gpu, "reduce_rows", layout.grid(), reduce_rows<T, Columns, Reduction>, job,
                    hubs.view(), layout, out);
           });
}

#define FRONTGI_INSTANTIATE(T)   \
  template class ReducedHubs<T>; \
  template void aggregate(const Gpu&, const Aggregation<T>&, Aggregated<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
