// Runs an edge program over a graph. One kernel gives each task to a group of lanes. If a row may
// be long, a second one merges the parts of each cut row, in order.
#pragma once

#include <stdexcept>

#include "cuda/walk/stream.h"
#include "runtime/message.h"

namespace frontgi::gpu {

inline constexpr int kTaskThreads = 128, kJoinThreads = 256;

// The blocks of threads that should fit a multiprocessor, since gathers hide their latency behind
// other warps. Eight leave each thread 64 registers, and six leave it 80.
template <class W>
inline constexpr int kResidentBlocks = W::kIsDouble ? 4 : 6;

// The columns that one launch covers, counted in a program's blocks. They are cut into slices, with
// a lane of a group for each block. Slices are outermost in the grid, so at any time the whole GPU
// gathers from about one of them.
struct Slices {
  int32_t first, count;
  int lane_bits;
  uint32_t thread_blocks;  // of each slice

  static Slices of(Range blocks, int lanes, int64_t groups, int threads) {
    return {static_cast<int32_t>(blocks.begin), static_cast<int32_t>(blocks.size()), log2_of(lanes),
            static_cast<uint32_t>(ceil_div(groups, threads / lanes))};
  }
  int64_t grid() const { return thread_blocks * ceil_div(count, 1 << lane_bits); }

  FRONTGI_INLINE uint32_t group() const {
    return blockIdx.x % thread_blocks * (blockDim.x >> lane_bits) + (threadIdx.x >> lane_bits);
  }
  // From `first`.
  FRONTGI_INLINE int32_t block() const {
    return (blockIdx.x / thread_blocks << lane_bits) + (threadIdx.x & ((1 << lane_bits) - 1));
  }
};

// The states of the parts of cut rows, by cut and block.
template <class State>
struct Parts {
  State* states;
  uint32_t blocks;

  FRONTGI_INLINE State& before(uint32_t cut, int32_t block) const {
    return states[2 * uint64_t{cut} * blocks + block];
  }
  // Only a row's last part is kept after its cut.
  FRONTGI_INLINE State& after(uint32_t cut, int32_t block) const {
    return before(cut, block + blocks);
  }
};

template <class W, class Out>
struct WalkArguments {
  typename W::Job job;
  Tasks tasks;
  Slices slices;
  Parts<typename W::State> parts;
  Sink<Out> out;
};

// With OnlyLongRows, a task leaves out its short rows.
template <class W, class Out, bool OnlyLongRows>
__global__ void __launch_bounds__(kTaskThreads, kResidentBlocks<W>)
    walk_tasks(const __grid_constant__ WalkArguments<W, Out> walk) {
  const Tasks& tasks = walk.tasks;
  const uint32_t task = walk.slices.group();
  const int32_t block = walk.slices.block();
  if (task >= tasks.count || block >= walk.slices.count) return;
  const Position start = tasks.start_of(task), end = tasks.start_of(task + 1);
  const Stream<W> stream(walk.job, tasks, walk.slices.first + block);
  const auto run = [&](Position from, Position to) {
    if (from.row == to.row && from.edge == to.edge) return;
    const auto end_row = [&](typename W::State& state, uint32_t row, EdgeRange edges) {
      if (edges.begin < from.edge) {
        walk.parts.after(tasks.cut_at(from), block) = state;
      } else if (!OnlyLongRows) {
        stream.finish(state, row, edges, walk.out, row);
      }
    };
    const auto unfinished = stream.run(from, to, end_row);
    if (to.edge > tasks.rowptr[to.row]) walk.parts.before(tasks.cut_at(to), block) = unfinished;
  };
  if constexpr (OnlyLongRows) {
    // A task may end one long row, and begin another.
    if (start.row == end.row) return run(start, end);
    const EdgeRange first = tasks.edges_of(start.row);
    require_rowptr(end.edge <= tasks.edges && first.end <= end.edge);
    FRONTGI_ROLLED
    for (int side = start.edge > first.begin ? 0 : 1; side < 2; ++side) {
      run(side ? Position{end.row, tasks.rowptr[end.row]} : start,
          side ? end : Position{start.row + 1, first.end});
    }
  } else {
    run(start, end);
  }
}

// A group for each cut. Where that is a row's last, it merges the row's parts and finishes it. A
// row of many parts takes the whole block of threads.
template <class W, class Out>
__global__ void __launch_bounds__(kJoinThreads)
    join_cut_rows(const __grid_constant__ WalkArguments<W, Out> walk) {
  using State = typename W::State;
  constexpr uint32_t kFewParts = 16;
  const Tasks& tasks = walk.tasks;
  const int lane_bits = walk.slices.lane_bits, groups = kJoinThreads >> lane_bits,
            group = threadIdx.x >> lane_bits;
  const uint32_t own_cut = walk.slices.group(), tasks_in_cut = tasks.cut / tasks.size;
  const bool has_columns = walk.slices.block() < walk.slices.count;
  const int32_t block = has_columns ? walk.slices.block() : 0;
  const Stream<W> stream(walk.job, tasks, walk.slices.first + block);

  const auto first_cut_of = [&](uint32_t row) {
    return tasks.cut_at({row, tasks.rowptr[row]}) + 1;
  };
  // Two levels of sums round less than one.
  const auto merge = [&](State& state, uint32_t row, Range cuts) {
    FRONTGI_ROLLED
    for (uint32_t first = cuts.begin; first < cuts.end; first += kFewParts) {
      State run = stream.program.begin(row);
      const uint32_t end = lesser<uint32_t>(first + kFewParts, cuts.end);
      FRONTGI_UNROLL_4
      for (uint32_t cut = first; cut < end; ++cut)
        stream.program.merge(run, State(walk.parts.before(cut, block)));
      stream.program.merge(state, run);
    }
  };

  uint32_t row = kNone;  // that ends after this cut
  if (own_cut < tasks.cut_count()) {
    const Position at = tasks.start_of(own_cut * tasks_in_cut);
    const EdgeRange edges = tasks.edges_of(at.row);
    if (at.edge > edges.begin && tasks.cut_at({at.row, edges.end}) == own_cut) row = at.row;
  }
  const bool has_many = row != kNone && own_cut - first_cut_of(row) >= kFewParts;
  State state = stream.program.begin(row == kNone ? 0 : row);
  if (row != kNone && !has_many) merge(state, row, {first_cut_of(row), own_cut + 1});

  if (__syncthreads_or(has_many)) {
    State* const shares = reinterpret_cast<State*>(shared_memory());
    uint32_t* const rows = reinterpret_cast<uint32_t*>(shares + kJoinThreads);
    if (threadIdx.x == group << lane_bits) rows[group] = has_many ? row : kNone;
    __syncthreads();
    FRONTGI_ROLLED
    for (int owner = 0; owner < groups; ++owner) {
      const uint32_t hub = rows[owner];
      if (hub == kNone) continue;
      State share = stream.program.begin(hub);
      merge(share, hub, Range{first_cut_of(hub), own_cut - group + owner + 1}.part(group, groups));
      shares[threadIdx.x] = share;
      FRONTGI_ROLLED
      for (int distance = 1; distance < groups; distance *= 2) {
        __syncthreads();
        if (group % (2 * distance) == 0)
          stream.program.merge(shares[threadIdx.x], shares[threadIdx.x + (distance << lane_bits)]);
      }
      __syncthreads();
      if (group == owner) state = shares[threadIdx.x - (group << lane_bits)];
      __syncthreads();
    }
  }
  if (row == kNone || !has_columns) return;
  stream.program.merge(state, State(walk.parts.after(own_cut, block)));
  stream.finish(state, row, tasks.edges_of(row), walk.out, row);
}

// `Joined` may be a more general program than W, with the same state, so that fewer are compiled.
template <class W, class Joined = W, bool OnlyLongRows = false, class Out>
void walk(const Gpu& gpu, const typename W::Job& job, const Tasks& tasks, Sink<Out> out) {
  using State = typename W::State;
  // The widest result has four doubles for each column, and must suit address().
  constexpr int64_t kMostColumns = 1 << 26;
  if (job.width() > kMostColumns) {
    throw std::invalid_argument(
        message("a node has ", job.width(), " features, but the limit on a GPU is ", kMostColumns));
  }
  const int64_t blocks = W::Block::count_in(job.width()), cuts = tasks.cut_count();
  if (tasks.rows == 0 || blocks == 0) return;
  // Where rows are read many times and do not fit L2, the GPU takes 128 bytes of them at a time.
  const bool is_sliced = W::kPacketBytes == 16 && tasks.edges >= 8 * int64_t{tasks.sources} &&
                         tasks.sources * blocks * 16 > gpu.limits.l2_bytes / 2;
  const int lanes = std::min(lanes_for(blocks), is_sliced ? 8 : kWarp);

  // A launch takes as many slices as leave the parts no larger than L2, and at least one.
  const int64_t slice_bytes = 2 * cuts * lanes * sizeof(State);
  const int64_t at_once =
      cuts ? std::min(blocks, lanes * std::max<int64_t>(gpu.limits.l2_bytes / slice_bytes, 1))
           : blocks;
  const DeviceBuffer<State> states(gpu, 2 * cuts * at_once);
  const Parts<State> parts{states.data(), static_cast<uint32_t>(at_once)};
  for (int64_t piece = 0; piece * at_once < blocks; ++piece) {
    const Range columns = Range{0, blocks}.piece(piece, at_once);
    const Slices walked = Slices::of(columns, lanes, tasks.count, kTaskThreads),
                 joined = Slices::of(columns, std::min(lanes, 8), cuts, kJoinThreads);
    launch(gpu, "walk_tasks", Grid{walked.grid(), kTaskThreads}, walk_tasks<W, Out, OnlyLongRows>,
           WalkArguments<W, Out>{job, tasks, walked, parts, out});
    launch(gpu, "join_cut_rows",
           Grid{joined.grid(), kJoinThreads, kJoinThreads * (sizeof(State) + sizeof(uint32_t))},
           join_cut_rows<Joined, Out>, WalkArguments<Joined, Out>{job, tasks, joined, parts, out});
  }
}

template <class W, class Joined = W, class Out>
void walk(const Gpu& gpu, const typename W::Job& job, Sink<Out> out) {
  walk<W, Joined>(gpu, job, GraphTasks(gpu, job.graph).view(), out);
}

// On whole packets if the matrices allow it, and otherwise a column at a time.
template <template <class...> class Program, class T, class... Options, class Job, class Out>
void walk(const Gpu& gpu, const Job& job, Sink<Out> out, bool allows_packets) {
  if (allows_packets && fit_blocks_of(kFullPacket<T>, out.values))
    return walk<Walked<Program, kFullPacket<T>, T, Options...>>(gpu, job, out);
  walk<Walked<Program, 1, T, Options...>>(gpu, job, out);
}

}  // namespace frontgi::gpu
