// What one block of threads does with an edge program. Its threads form groups of lanes, and the
// lanes of a group hold the neighbouring packets of a row.
//
//   A short row is walked by one group.
//   A long row is shared by all the groups, whose states are merged as a tree in shared memory.
//   A hub is cut into chunks. An earlier kernel has walked each as a long row, and the block
//   merges those states in place of edges.
#pragma once

#include "cuda/graph/checked_csr.h"
#include "cuda/walk/block.h"

namespace frontgi::gpu {

inline constexpr int kWalkThreads = 256;

// One group walks this many edges in some tens of microseconds.
inline constexpr uint32_t kLongestShortRow = 256;

// A program on the block of `Columns` that begins at a thread's column.
template <template <class...> class Template, int Columns, class T, class... Options>
struct Walked {
  static constexpr int kColumns = Columns, kPacketBytes = Columns * sizeof(T);
  using Block = PacketBlock<Real<T>, Columns>;
  using Program = Template<Block, T, Options...>;
  using Job = typename Program::Job;
  using State = typename Program::State;

  // In each round of a merge, at most half the threads hand a state over.
  static constexpr int kSharedBytes = kWalkThreads / 2 * sizeof(State);
};

// The edges whose rows one thread has requested before it uses the first.
template <class W>
inline constexpr int kEdgesInFlight = 4;

// A hub is a row of more than `chunk_edges`.
//
// Nothing waits to count the hubs. Instead the edges are cut into windows of chunk_edges, in each
// of which at most two chunks begin: a hub's first (the odd slot) and a later one (the even slot).
template <class State>
struct Hubs {
  uint32_t chunk_edges;
  Matrix<State> states;  // by slot and packet

  FRONTGI_INLINE uint32_t chunks_of(EdgeRange hub) const {
    return (hub.size() - 1) / chunk_edges + 1;
  }
  FRONTGI_INLINE uint32_t slot_of(EdgeRange hub, uint32_t chunk) const {
    return 2 * (hub.begin / chunk_edges + chunk) + (chunk == 0);
  }
};

// Every thread of the block makes every call.
template <class W>
class BlockWalk {
 public:
  using State = typename W::State;

  // On the columns of one slice, which is as many packets as a group has lanes.
  FRONTGI_INLINE BlockWalk(const typename W::Job& job, const Hubs<State>& hubs, int lane_bits,
                           int slice)
      : job_(job),
        hubs_(hubs),
        lane_bits_(lane_bits),
        packet_((slice << lane_bits) + lane()),
        program_(job, {has_columns() ? packet_ * W::kColumns : 0}) {}

  // At most one row for each group. Row `origin` is the first of the sink.
  template <class Out>
  FRONTGI_INLINE void walk_rows(int32_t first, int32_t end, const Sink<Out>& out, int32_t origin) {
    // The groups take a row each, and then the long ones in turn. One loop serves both, so that
    // the program is compiled once.
    int32_t row = first + lesser(group(), end - first - 1);
    for (bool together = false; row < end; together = true) {
      const EdgeRange edges = checked_edges(job_.graph, row);
      const bool is_long = edges.size() > kLongestShortRow;
      const bool works = has_columns() && (together || (!is_long && group() < end - first));
      State state = program_.begin(row);
      if (works && edges.size() > hubs_.chunk_edges) {
        merge_chunks(state, edges);
      } else if (works) {
        offer_edges(state, row, together ? own_share(edges) : edges);
      }
      if (together) merge_groups(state);
      if (works && (!together || group() == 0)) finish(state, row, edges, out, row - origin);
      if (!together && !__syncthreads_or(is_long)) break;
      row = long_row(together ? row + 1 : first, end);
    }
  }

  FRONTGI_INLINE void walk_chunk(int32_t row, EdgeRange chunk, uint32_t slot) {
    State state = program_.begin(row);
    if (has_columns()) offer_edges(state, row, own_share(chunk));
    merge_groups(state);
    if (has_columns() && group() == 0) hubs_.states[slot][packet_] = state;
  }

 private:
  static constexpr int kBatch = kEdgesInFlight<W>;

  struct Batch {
    RawId at[kBatch];
  };

  FRONTGI_INLINE int lane() const { return threadIdx.x & ((1 << lane_bits_) - 1); }
  FRONTGI_INLINE int group() const { return threadIdx.x >> lane_bits_; }
  FRONTGI_INLINE int groups() const { return kWalkThreads >> lane_bits_; }
  FRONTGI_INLINE bool has_columns() const { return packet_ < job_.width() / W::kColumns; }

  // The shares are in the groups' order, since the first of equal messages wins a max.
  FRONTGI_INLINE EdgeRange own_share(EdgeRange all) const {
    const auto boundary = [&](uint64_t group) {
      return all.begin + static_cast<uint32_t>((all.size() * group << lane_bits_) / kWalkThreads);
    };
    return {boundary(group()), boundary(group() + 1)};
  }

  FRONTGI_INLINE int32_t long_row(int32_t row, int32_t end) const {
    while (row < end && job_.graph.edges_of(row).size() <= kLongestShortRow) ++row;
    return row;
  }

  FRONTGI_INLINE Batch read_batch(uint32_t first, uint32_t last) const {
    Batch batch;
    FRONTGI_UNROLL
    for (int next = 0; next < kBatch; ++next)
      batch.at[next] = RawId::at(job_.graph.col, lesser(first + next, last));
    return batch;
  }

  FRONTGI_INLINE void check(const Batch& batch) const {
    bool in_range = true;
    FRONTGI_UNROLL
    for (const RawId& source : batch.at) in_range &= source.is_below(job_.graph.sources);
    require_sources(in_range);
  }

  // No branch stands between the loads of a batch, so they are all issued before any is awaited,
  // and the next batch's indices with them. A short batch fetches its last edge again.
  FRONTGI_INLINE void offer_edges(State& state, int32_t row, EdgeRange edges) const {
    if (edges.size() == 0) return;
    const uint32_t skipped = row < job_.loops() ? row : kNone, last = edges.end - 1;
    Batch batch = read_batch(edges.begin, last);
    check(batch);
    FRONTGI_ROLLED
    for (uint32_t first = edges.begin; first <= last; first += kBatch) {
      const auto edge = [&](int next) {
        return Edge{batch.at[next].low, lesser(first + next, last)};
      };
      decltype(program_.fetch(Edge{})) fetched[kBatch];
      FRONTGI_UNROLL
      for (int next = 0; next < kBatch; ++next) fetched[next] = program_.fetch(edge(next));
      const Batch upcoming = read_batch(first + kBatch, last);
      FRONTGI_UNROLL
      for (int next = 0; next < kBatch; ++next) {
        if (edge(next).source == skipped) {
          program_.skip(edge(next));
        } else if (first + next <= last) {
          program_.offer(state, fetched[next]);
        }
      }
      check(batch = upcoming);
    }
  }

  FRONTGI_INLINE void merge_chunks(State& state, EdgeRange hub) const {
    const EdgeRange chunks = own_share({0, hubs_.chunks_of(hub)});
    FRONTGI_ROLLED
    for (uint32_t chunk = chunks.begin; chunk < chunks.end; ++chunk)
      program_.merge(state, hubs_.states[hubs_.slot_of(hub, chunk)][packet_]);
  }

  // Leaves the result with the first group.
  FRONTGI_INLINE void merge_groups(State& state) const {
    State* const handed = reinterpret_cast<State*>(shared_memory()) + lane();
    FRONTGI_ROLLED
    for (int distance = 1; distance < groups(); distance *= 2) {
      const int within_pair = group() & (2 * distance - 1), pair = group() - within_pair;
      if (within_pair == distance) handed[pair / 2 << lane_bits_] = state;
      __syncthreads();
      if (within_pair == 0) program_.merge(state, handed[pair / 2 << lane_bits_]);
      __syncthreads();
    }
  }

  template <class Out>
  FRONTGI_INLINE void finish(State& state, uint32_t row, EdgeRange edges, const Sink<Out>& out,
                             int32_t at) const {
    if (row < job_.loops())
      program_.offer(state,
                     program_.fetch(Loop{{row, static_cast<uint32_t>(job_.graph.edges) + row}}));
    program_.finish(state, Row{row, {edges.begin, edges.end}}, out, at);
  }

  const typename W::Job& job_;
  const Hubs<State>& hubs_;
  const int lane_bits_, packet_;
  const typename W::Program program_;
};

}  // namespace frontgi::gpu
