// Launches an edge program over all the rows of a graph.
#pragma once

#include "cuda/walk/block_walk.h"

namespace frontgi::gpu {

// Gathers hide their latency behind other warps: so many blocks should fit a multiprocessor.
template <class W>
inline constexpr int kResidentBlocks = 3;

// How the columns are cut. Blocks run roughly in order and slices are outermost, so at any time the
// whole GPU gathers from one slice.
struct Slices {
  int lane_bits, count;

  template <class W>
  static Slices of(const typename W::Job& job, int lanes = kWarp) {
    const int64_t packets = job.width() / W::kColumns;
    lanes = std::min(lanes, lanes_for(packets));
    return {std::countr_zero(static_cast<uint32_t>(lanes)),
            static_cast<int>(ceil_div(packets, lanes))};
  }

  // Where rows are read many times, a slice is narrowed until it fits half of L2, but not below
  // the 128 bytes that L2 serves at once.
  template <class W>
  static Slices within_cache(const Gpu& gpu, const typename W::Job& job) {
    const auto fits = [&](int64_t row_bytes) {
      return job.graph.sources * row_bytes <= gpu.limits.l2_bytes / 2;
    };
    int lanes = kWarp;
    if (job.graph.edges >= 16 * job.graph.sources && fits(128)) {
      while (!fits(lanes * W::kPacketBytes)) lanes /= 2;
    }
    return of<W>(job, lanes);
  }

  FRONTGI_HOST_DEVICE int rows_per_block() const { return kWalkThreads >> lane_bits; }
};

template <class W>
__global__ void __launch_bounds__(kWalkThreads, kResidentBlocks<W>)
    walk_hub_chunks(const __grid_constant__ typename W::Job job,
                    const __grid_constant__ Hubs<typename W::State> hubs, int lane_bits) {
  const uint32_t slots = hubs.states.rows, slot = blockIdx.x % slots, window = slot / 2;
  // A hub whose first chunk begins in a window reaches the next one; any other was there at its
  // start.
  const int64_t probe = int64_t{window + slot % 2} * hubs.chunk_edges;
  if (probe >= job.graph.edges) return;
  const auto [row, edges] = checked_row_of(job.graph, probe);
  const uint32_t chunk = window - edges.begin / hubs.chunk_edges;
  if (edges.size() <= hubs.chunk_edges || chunk >= hubs.chunks_of(edges) ||
      hubs.slot_of(edges, chunk) != slot)
    return;
  const uint32_t begin = edges.begin + chunk * hubs.chunk_edges;
  BlockWalk<W>(job, hubs, lane_bits, blockIdx.x / slots)
      .walk_chunk(row, {begin, lesser(begin + hubs.chunk_edges, edges.end)}, slot);
}

template <class W, class Out>
__global__ void __launch_bounds__(kWalkThreads, kResidentBlocks<W>)
    walk_rows(const __grid_constant__ typename W::Job job,
              const __grid_constant__ Hubs<typename W::State> hubs, Slices slices,
              uint32_t blocks_per_slice, const __grid_constant__ Sink<Out> out) {
  const Range rows =
      Range{0, job.graph.targets}.piece(blockIdx.x % blocks_per_slice, slices.rows_per_block());
  BlockWalk<W>(job, hubs, slices.lane_bits, blockIdx.x / blocks_per_slice)
      .walk_rows(rows.begin, rows.end, out, 0);
}

// Walks every hub's chunks, for the kernel that follows. A graph of few edges can have no hub, and
// then this does nothing. Chunks grow with the graph, so the states never exceed 4,096 rows.
template <class W>
class WalkedHubs {
 public:
  WalkedHubs(const Gpu& gpu, const typename W::Job& job) {
    const int64_t edges = job.graph.edges, packets = job.width() / W::kColumns;
    const int64_t chunk_edges =
        std::max<int64_t>(gpu.limits.least_hub_edges, ceil_div(edges, 2048));
    const int64_t slots = edges > chunk_edges ? 2 * ceil_div(edges, chunk_edges) : 0;
    states_ = {gpu, slots * packets};
    hubs_ = {static_cast<uint32_t>(chunk_edges), {states_.data(), slots, packets, packets}};
    // Narrow slices give a chunk more groups, and the GPU more blocks.
    const Slices slices = Slices::of<W>(job, std::min(128 / W::kPacketBytes, kWarp));
    FRONTGI_LAUNCH(gpu, (Grid{slots * slices.count, kWalkThreads, W::kSharedBytes}),
                   walk_hub_chunks<W>, job, hubs_, slices.lane_bits);
  }

  const Hubs<typename W::State>& view() const { return hubs_; }

 private:
  DeviceBuffer<typename W::State> states_;
  Hubs<typename W::State> hubs_;
};

template <class W, class Out>
void walk(const Gpu& gpu, const typename W::Job& job, Sink<Out> out) {
  const WalkedHubs<W> hubs(gpu, job);
  const Slices slices = Slices::within_cache<W>(gpu, job);
  const int64_t blocks = ceil_div(job.graph.targets, slices.rows_per_block());
  launch(gpu, "walk_rows", Grid{blocks * slices.count, kWalkThreads, W::kSharedBytes},
         walk_rows<W, Out>, job, hubs.view(), slices, static_cast<uint32_t>(blocks), out);
}

// On whole packets if the matrices allow it, and otherwise a column at a time.
template <template <class...> class Program, class T, class... Options, class Job, class Out>
void walk(const Gpu& gpu, const Job& job, Sink<Out> out, bool allows_packets) {
  if (allows_packets && fit_blocks_of(kFullPacket<T>, out.values))
    return walk<Walked<Program, kFullPacket<T>, T, Options...>>(gpu, job, out);
  walk<Walked<Program, 1, T, Options...>>(gpu, job, out);
}

}  // namespace frontgi::gpu
