// Runs an edge program over a graph that nothing has validated. A thread takes one block of one row
// through the row's edges in order. Given a bad index, it skips the access and writes NaN.
#pragma once

#include "cuda/graph/checked_csr.h"
#include "cuda/walk/block.h"

namespace frontgi::gpu {

// A program on the block of `Columns` that begins at a thread's column.
template <template <class...> class Template, int Columns, class T, class... Options>
struct Walked {
  static constexpr int kColumns = Columns, kPacketBytes = Columns * sizeof(T);
  using Block = PacketBlock<Real<T>, Columns>;
  using Program = Template<Block, T, Options...>;
  using Job = typename Program::Job;
  using State = typename Program::State;
};

// Gathers hide their latency behind other warps: so many blocks should fit a multiprocessor.
template <class W>
inline constexpr int kResidentBlocks = 3;

// A hub is a row of more than `chunk_edges`, and is walked in chunks of that many.
//
// Nothing waits to count the hubs. Instead the edges are cut into windows of chunk_edges, in each
// of which at most two chunks begin: a hub's first (the odd slot) and a later one (the even slot).
template <class State>
struct Hubs {
  uint32_t chunk_edges;
  Matrix<State> states;  // by slot and block
  int32_t*
      owner;  // by slot: the row, or -1 if the chunk is broken. A bad rowptr could mix them up.

  __device__ int64_t slot_of(uint32_t chunk_begin, bool is_first) const {
    return 2 * int64_t{chunk_begin / chunk_edges} + is_first;
  }
};

template <class W>
class RowWalk {
 public:
  using State = typename W::State;

  FRONTGI_INLINE RowWalk(const typename W::Job& job, int32_t row, int32_t column)
      : job_(job), block_{column}, program_(job, block_), row_(row), state_(program_.begin(row)) {}

  template <class Out>
  FRONTGI_INLINE void walk_row(const Hubs<State>& hubs, const Sink<Out>& out, int64_t at) {
    const CheckedEdges edges = checked_edges(job_.graph, row_);
    broken_ = edges.broken;
    if (edges.size() <= hubs.chunk_edges) {
      offer_edges(edges.begin, edges.end);
    } else {
      merge_chunks(hubs, edges);
    }
    if (const uint32_t own = row_; own < job_.loops())
      program_.offer(state_,
                     program_.fetch(Loop{{own, static_cast<uint32_t>(job_.graph.edges) + own}}));
    program_.finish(state_, Row{row_, {edges.begin, edges.end}}, out, at);
    if (broken_ && out.values) {
      Real<Out> nans[W::kColumns];
      block_.each([&](int c) { nans[c] = kNan<Real<Out>>; });
      block_.write(out.values, at, nans);
    }
  }

  FRONTGI_INLINE void walk_chunk(const Hubs<State>& hubs, int64_t slot, uint32_t begin,
                                 uint32_t end) {
    offer_edges(begin, end);
    hubs.states[slot][block_.column / W::kColumns] = state_;
    if (block_.column == 0) hubs.owner[slot] = broken_ ? -1 : row_;
  }

 private:
  // The gathers that one thread keeps in flight.
  static constexpr int kInFlight = 4;

  FRONTGI_INLINE void offer_edges(uint32_t begin, uint32_t end) {
    constexpr int32_t kBad = -1, kAbsent = -2;
    const int32_t skipped = row_ < job_.loops() ? row_ : kBad;
    for (uint32_t first = begin; first < end; first += kInFlight) {
      int32_t source[kInFlight];
      decltype(program_.fetch(Edge{})) fetched[kInFlight] = {};
      FRONTGI_UNROLL
      for (int next = 0; next < kInFlight; ++next)
        source[next] = first + next < end ? checked_source(job_.graph, first + next) : kAbsent;
      FRONTGI_UNROLL
      for (int next = 0; next < kInFlight; ++next) {
        const Edge edge{static_cast<uint32_t>(source[next]), first + next};
        if (source[next] == kBad || source[next] == skipped) {
          broken_ |= source[next] == kBad;
          source[next] = kAbsent;
          program_.skip(edge);
        }
        if (source[next] != kAbsent) fetched[next] = program_.fetch(edge);
      }
      FRONTGI_UNROLL
      for (int next = 0; next < kInFlight; ++next) {
        if (source[next] != kAbsent) program_.offer(state_, fetched[next]);
      }
    }
  }

  FRONTGI_INLINE void merge_chunks(const Hubs<State>& hubs, CheckedEdges edges) {
    const int64_t first_slot = hubs.slot_of(edges.begin, true);
    const uint32_t chunks = (edges.size() - 1) / hubs.chunk_edges + 1;
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
      const int64_t slot = first_slot + 2 * chunk - (chunk > 0);
      const State later = hubs.states[slot][block_.column / W::kColumns];
      broken_ |= hubs.owner[slot] != row_;
      program_.merge(state_, later);
    }
  }

  const typename W::Job& job_;
  const typename W::Block block_;
  const typename W::Program program_;
  const int32_t row_;
  State state_;
  bool broken_ = false;
};

// A group of lanes takes one row of one slice of the columns. Blocks run roughly in order and
// slices are outermost, so at any time the whole GPU gathers from one slice.
struct Layout {
  int lane_bits, columns_per_lane;
  int64_t rows, slices, blocks_per_slice;

  template <class W>
  static Layout of(const Gpu& gpu, const typename W::Job& job, int64_t rows) {
    const int64_t packets = ceil_div(job.width(), W::kColumns);
    int lanes = lanes_for(packets);
    // Where rows are read many times, narrow the slice until it fits half of L2, but not below the
    // 128 bytes that L2 serves at once.
    const auto fits = [&](int64_t row_bytes) {
      return job.graph.sources * row_bytes <= gpu.limits.l2_bytes / 2;
    };
    if (job.graph.edges >= 16 * job.graph.sources && fits(128)) {
      while (!fits(lanes * W::kPacketBytes)) lanes /= 2;
    }
    return {std::countr_zero(static_cast<uint32_t>(lanes)), W::kColumns, rows,
            ceil_div(packets, lanes), Grid::of_threads(rows * lanes).blocks};
  }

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

template <class W>
__global__ void __launch_bounds__(256, kResidentBlocks<W>)
    walk_hub_chunks(const __grid_constant__ typename W::Job job, Hubs<typename W::State> hubs,
                    Layout layout) {
  const auto [slot, column] = layout.place();
  if (slot >= layout.rows || column >= job.width()) return;
  // A hub whose first chunk begins in a window reaches the next one; any other was there at its
  // start.
  const int64_t window = slot / 2, probe = (window + slot % 2) * hubs.chunk_edges;
  const int64_t row = probe < job.graph.edges ? checked_row_of(job.graph, probe) : -1;
  const CheckedEdges edges = row >= 0 ? checked_edges(job.graph, row) : CheckedEdges{};
  const int64_t chunk = window - edges.begin / hubs.chunk_edges,
                begin = edges.begin + chunk * hubs.chunk_edges;
  if (edges.size() > hubs.chunk_edges && (slot % 2 ? chunk == 0 : chunk > 0) && begin < edges.end) {
    RowWalk<W>(job, row, column)
        .walk_chunk(hubs, slot, begin, lesser<int64_t>(begin + hubs.chunk_edges, edges.end));
  } else if (column == 0) {
    hubs.owner[slot] = -1;
  }
}

template <class W, class Out>
__global__ void __launch_bounds__(256, kResidentBlocks<W>)
    walk_rows(const __grid_constant__ typename W::Job job, Hubs<typename W::State> hubs,
              Layout layout, Sink<Out> out) {
  const auto [row, column] = layout.place();
  if (row < layout.rows && column < job.width())
    RowWalk<W>(job, row, column).walk_row(hubs, out, row);
}

// Walks every hub's chunks, for the kernel that follows.
template <class W>
class WalkedHubs {
 public:
  WalkedHubs(const Gpu& gpu, const typename W::Job& job) {
    // A thread walks 128 edges in some tens of microseconds. Growing with the width keeps the
    // states at a few bytes per edge.
    const int64_t chunk_edges = std::max<int64_t>(128, job.width()), edges = job.graph.edges;
    const int64_t slots = edges > chunk_edges ? 2 * ceil_div(edges, chunk_edges) : 0;
    const int64_t blocks = job.width() / W::kColumns;
    states_ = {gpu, slots * blocks};
    owners_ = {gpu, slots};
    hubs_ = {static_cast<uint32_t>(chunk_edges),
             {states_.data(), slots, blocks, blocks},
             owners_.data()};
    const Layout layout = Layout::of<W>(gpu, job, slots);
    FRONTGI_LAUNCH(gpu, layout.grid(), walk_hub_chunks<W>, job, hubs_, layout);
  }

  const Hubs<typename W::State>& view() const { return hubs_; }

 private:
  DeviceBuffer<typename W::State> states_;
  DeviceBuffer<int32_t> owners_;
  Hubs<typename W::State> hubs_;
};

template <class W, class Out>
void walk(const Gpu& gpu, const typename W::Job& job, Sink<Out> out) {
  const WalkedHubs<W> hubs(gpu, job);
  const Layout layout = Layout::of<W>(gpu, job, job.graph.targets);
  launch(gpu, "walk_rows", layout.grid(), walk_rows<W, Out>, job, hubs.view(), layout, out);
}

// On whole packets if the matrices allow it, and otherwise a column at a time.
template <template <class...> class Program, class T, class... Options, class Job, class Out>
void walk(const Gpu& gpu, const Job& job, Sink<Out> out, bool allows_packets) {
  if (allows_packets && fit_blocks_of(kFullPacket<T>, out.values))
    return walk<Walked<Program, kFullPacket<T>, T, Options...>>(gpu, job, out);
  walk<Walked<Program, 1, T, Options...>>(gpu, job, out);
}

}  // namespace frontgi::gpu
