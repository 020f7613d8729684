// Runs an edge program over a graph. One kernel gives each task to a group of lanes. If a row may
// be long, a second one merges the parts of each cut row, in order.
#pragma once

#include <optional>
#include <stdexcept>

#include "cuda/walk/stream.h"
#include "programs/error_text.h"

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
  uint32_t lanes;
  uint32_t thread_blocks;  // of each slice

  static Slices of(Range blocks, int lanes, int64_t thread_blocks) {
    return {int32_t(blocks.begin), int32_t(blocks.size()), uint32_t(lanes),
            uint32_t(thread_blocks)};
  }
  int64_t grid() const { return thread_blocks * ceil_div(count, lanes); }

  FRONTGI_INLINE uint32_t place() const { return blockIdx.x % thread_blocks; }
  FRONTGI_INLINE uint32_t group() const { return threadIdx.x / lanes; }
  // From `first`.
  FRONTGI_INLINE int32_t block() const {
    return blockIdx.x / thread_blocks * lanes + threadIdx.x % lanes;
  }
};

// The lanes of a group in each kernel. The second is a power of two.
struct Lanes {
  int walking, joining;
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
  uint32_t per_thread_block;  // tasks, or cuts
};

// With OnlyLongRows, a task leaves out its short rows.
template <class W, class Out, bool OnlyLongRows>
__global__ void __launch_bounds__(kTaskThreads, kResidentBlocks<W>)
    walk_tasks(const __grid_constant__ WalkArguments<W, Out> walk) {
  const Tasks& tasks = walk.tasks;
  const uint32_t task = walk.slices.place() * walk.per_thread_block + walk.slices.group();
  const int32_t block = walk.slices.block();
  if (walk.slices.group() >= walk.per_thread_block || task >= tasks.count ||
      block >= walk.slices.count)
    return;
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

// A cut row, as the join kernel lists it.
struct CutRow {
  uint32_t row, first_cut, last_cut;
};

// A block's shared memory. Rows of few parts are listed from the front, and the others from the
// back.
template <class State>
struct JoinRoom {
  State shares[kJoinThreads];
  CutRow rows[kJoinThreads];
  uint32_t with_few, with_many;
};

// A thread for each cut finds the rows whose last cut that is. A group then merges a row's parts
// and finishes it, or for a row of many parts, all the groups share the merging.
template <class W, class Out>
__global__ void __launch_bounds__(kJoinThreads)
    join_cut_rows(const __grid_constant__ WalkArguments<W, Out> walk) {
  using State = typename W::State;
  constexpr uint32_t kFewParts = 16;
  const Tasks& tasks = walk.tasks;
  auto& room = *reinterpret_cast<JoinRoom<State>*>(shared_memory());
  if (threadIdx.x == 0) room.with_few = room.with_many = 0;
  __syncthreads();
  const uint32_t cut = walk.slices.place() * walk.per_thread_block + threadIdx.x;
  if (threadIdx.x < walk.per_thread_block && cut < tasks.cut_count()) {
    const Position at = tasks.start_of(cut * (tasks.cut / tasks.size));
    const EdgeRange edges = tasks.edges_of(at.row);
    if (at.edge > edges.begin && tasks.cut_at({at.row, edges.end}) == cut) {
      const uint32_t first = tasks.cut_at({at.row, edges.begin}) + 1;
      room.rows[cut - first < kFewParts ? atomicAdd(&room.with_few, 1u)
                                        : kJoinThreads - 1 - atomicAdd(&room.with_many, 1u)] = {
          at.row, first, cut};
    }
  }
  __syncthreads();

  const uint32_t lanes = walk.slices.lanes, groups = kJoinThreads / lanes,
                 group = walk.slices.group();
  const bool has_columns = walk.slices.block() < walk.slices.count;
  const int32_t block = has_columns ? walk.slices.block() : 0;
  const Stream<W> stream(walk.job, tasks, walk.slices.first + block);
  // Two levels of sums round less than one.
  const auto merged = [&](uint32_t row, Range cuts) {
    State state = stream.program.begin(row);
    FRONTGI_ROLLED
    for (uint32_t first = cuts.begin; first < cuts.end; first += kFewParts) {
      State run = stream.program.begin(row);
      const uint32_t end = lesser<uint32_t>(first + kFewParts, cuts.end);
      FRONTGI_UNROLL_4
      for (uint32_t part = first; part < end; ++part)
        stream.program.merge(run, State(walk.parts.before(part, block)));
      stream.program.merge(state, run);
    }
    return state;
  };
  // One loop serves both kinds of row, so that the program is compiled once.
  const uint32_t hubs = room.with_many, turns = hubs + (room.with_few + groups - 1) / groups;
  FRONTGI_ROLLED
  for (uint32_t turn = 0; turn < turns; ++turn) {
    const bool together = turn < hubs;
    const uint32_t place = together ? kJoinThreads - 1 - turn : (turn - hubs) * groups + group;
    if (!together && place >= room.with_few) break;
    const CutRow found = room.rows[place];
    const Range cuts{found.first_cut, found.last_cut + 1};
    State state = merged(found.row, together ? cuts.part(group, groups) : cuts);
    FRONTGI_ROLLED
    for (uint32_t distance = 1; together && distance < groups; distance *= 2) {
      if (group % (2 * distance) == distance) room.shares[threadIdx.x] = state;
      __syncthreads();
      if (group % (2 * distance) == 0)
        stream.program.merge(state, room.shares[threadIdx.x + distance * lanes]);
      __syncthreads();
    }
    if (!has_columns || (together && group > 0)) continue;
    stream.program.merge(state, State(walk.parts.after(found.last_cut, block)));
    stream.finish(state, found.row, tasks.edges_of(found.row), walk.out, found.row);
  }
}

// Where rows are read many times and do not fit L2, the GPU takes 128 bytes of them at a time.
// Otherwise the slices are as few as a warp allows, and equal.
template <class W>
int lanes_for_slices(const Gpu& gpu, const typename W::Job& job, const Tasks& tasks) {
  const int64_t blocks = std::max(W::Block::count_in(job.width()), 1);
  const int64_t row_bytes = blocks * W::kPacketBytes;
  const bool is_sliced = W::kColumns != kSpreadColumns && W::kPacketBytes >= 8 &&
                         row_bytes >= 256 && tasks.edges >= 8 * int64_t{tasks.sources} &&
                         tasks.sources * row_bytes > gpu.limits.l2_bytes / 2;
  return is_sliced ? 128 / W::kPacketBytes : ceil_div(blocks, ceil_div(blocks, kWarp));
}

// `Joined` may be a more general program than W, with the same state, so that fewer are compiled.
template <class W, class Joined = W, bool OnlyLongRows = false, class Out>
void walk(const Gpu& gpu, const typename W::Job& job, const Tasks& tasks, Sink<Out> out,
          std::optional<Lanes> chosen = {}) {
  using State = typename W::State;
  // The widest result has four doubles for each column, and must suit address().
  constexpr int64_t kMostColumns = 1 << 26;
  if (job.width() > kMostColumns) {
    throw std::invalid_argument(
        message("a node has ", job.width(), " features, but the limit on a GPU is ", kMostColumns));
  }
  const int64_t blocks = W::Block::count_in(job.width()), cuts = tasks.cut_count();
  if (tasks.rows == 0 || blocks == 0) return;
  const Lanes lanes =
      chosen.value_or(Lanes{lanes_for_slices<W>(gpu, job, tasks), std::min(lanes_for(blocks), 8)});

  // A launch takes as many slices as leave the parts no larger than L2, and at least one.
  const int64_t slice_bytes = 2 * cuts * lanes.walking * sizeof(State);
  const int64_t slices = cuts ? std::max<int64_t>(gpu.limits.l2_bytes / slice_bytes, 1) : blocks;
  const int64_t at_once = std::min(blocks, slices * lanes.walking);
  const DeviceBuffer<State> states(gpu, 2 * cuts * at_once);
  const Parts<State> parts{states.data(), uint32_t(at_once)};

  // Most cuts end no row, so a block looks at as many as leave the GPU one wave of blocks.
  const uint32_t groups = kTaskThreads / lanes.walking;
  const uint32_t cuts_each = std::clamp<int64_t>(
      cuts * ceil_div(at_once, lanes.joining) / (4 * gpu.limits.multiprocessors),
      kJoinThreads / lanes.joining, kJoinThreads);
  for (int64_t piece = 0; piece * at_once < blocks; ++piece) {
    const Range columns = Range{0, blocks}.piece(piece, at_once);
    const Slices walked = Slices::of(columns, lanes.walking, ceil_div(tasks.count, groups)),
                 joined = Slices::of(columns, lanes.joining, ceil_div(cuts, cuts_each));
    launch(gpu, "walk_tasks", Grid{walked.grid(), kTaskThreads}, walk_tasks<W, Out, OnlyLongRows>,
           WalkArguments<W, Out>{job, tasks, walked, parts, out, groups});
    launch(gpu, "join_cut_rows", Grid{joined.grid(), kJoinThreads, sizeof(JoinRoom<State>)},
           join_cut_rows<Joined, Out>,
           WalkArguments<Joined, Out>{job, tasks, joined, parts, out, cuts_each});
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
