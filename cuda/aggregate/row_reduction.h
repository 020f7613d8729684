// One thread's share of one output row: a packet of columns, reduced over the row's edges in order.
// The lanes beside it hold the neighbouring packets, so each edge is one coalesced read.
#pragma once

#include "aggregate/aggregation.h"
#include "cuda/graph/checked_csr.h"

namespace frontgi::gpu {

// Reduce, as far as it changes the inner loop.
enum class Kind { kSum, kMax, kRouted, kDifference };

// A hub is a row of more than `chunk_edges`, and is reduced in chunks of that many.
//
// Nothing waits to count the hubs. Instead the edges are cut into windows of chunk_edges, in each
// of which at most two chunks begin: a hub's first (the odd slot) and a later one (the even slot).
template <class R>
struct Hubs {
  uint32_t chunk_edges;
  int64_t slots;
  Aggregated<R> partials;  // by slot
  int32_t* owner;          // by slot: the row, which a bad rowptr could make another than expected

  __device__ int64_t slot_of(uint32_t chunk_begin, bool is_first) const {
    return 2 * int64_t{chunk_begin / chunk_edges} + is_first;
  }
};

template <class T, int Columns, Kind Reduction>
class RowReduction {
 public:
  using R = Real<T>;

  R value[Columns];
  int32_t winner[Columns];

  __device__ RowReduction(const Aggregation<T>& job, int64_t row, int64_t column)
      : job_(job), row_(row), column_(column) {
    FRONTGI_UNROLL
    for (int c = 0; c < Columns; ++c) {
      value[c] = 0;
      winner[c] = kNoWinner;
      if constexpr (Reduction == Kind::kDifference) root_[c] = widen(job.root[row][column + c]);
    }
  }

  __device__ void reduce_row(const Hubs<R>& hubs) {
    const CheckedEdges edges = checked_edges(job_.graph, row_);
    broken_ = edges.broken;
    if (edges.size() <= hubs.chunk_edges) {
      offer_edges(edges.begin, edges.end);
    } else {
      merge_chunks(hubs, edges);
    }
    if (job_.loop_weight)
      offer(load_packet<Columns>(job_.x[row_] + column_), job_.loop_weight[row_] * scale_of(row_),
            row_, kLoopWinner);
    finish(edges);
  }

  __device__ void reduce_chunk(uint32_t begin, uint32_t end) {
    offer_edges(begin, end);
    poison_if_broken();
  }

  template <class Out>
  __device__ void write(Aggregated<Out> out, int64_t row) const {
    store_packet(out.values[row] + column_, value);
    if (Reduction == Kind::kMax && out.winner) {
      FRONTGI_UNROLL
      for (int c = 0; c < Columns; ++c) out.winner[row][column_ + c] = winner[c];
    }
  }

 private:
  // The gathers that one thread keeps in flight.
  static constexpr int kInFlight = 4;

  __device__ R scale_of(int64_t source) const {
    return job_.source_scale ? job_.source_scale[source] : 1;
  }

  __device__ void offer_edges(uint32_t begin, uint32_t end) {
    const int32_t skipped = job_.loop_weight ? row_ : -1;
    for (uint32_t first = begin; first < end; first += kInFlight) {
      int32_t source[kInFlight];
      R factor[kInFlight];
      Packet<T, Columns> message[kInFlight];
      FRONTGI_UNROLL
      for (int next = 0; next < kInFlight; ++next)
        source[next] = first + next < end ? checked_source(job_.graph, first + next) : -2;
      FRONTGI_UNROLL
      for (int next = 0; next < kInFlight; ++next) {
        broken_ |= source[next] == -1;
        if (source[next] == skipped) source[next] = -2;
        message[next] = {};
        factor[next] = 0;
        if (source[next] < 0) continue;
        message[next] = load_packet<Columns>(job_.x[source[next]] + column_);
        factor[next] =
            scale_of(source[next]) * (job_.edge_weight ? job_.edge_weight[first + next] : 1);
      }
      FRONTGI_UNROLL
      for (int next = 0; next < kInFlight; ++next) {
        if (source[next] >= 0) offer(message[next], factor[next], source[next], first + next);
      }
    }
  }

  __device__ void offer(const Packet<T, Columns>& message, R factor, int64_t source, int32_t edge) {
    FRONTGI_UNROLL
    for (int c = 0; c < Columns; ++c) {
      const R element = widen(message.at[c]);
      if constexpr (Reduction == Kind::kMax) {
        challenge(c, (job_.reduce == Reduce::kMin ? -factor : factor) * element, edge);
      } else if constexpr (Reduction == Kind::kDifference) {
        value[c] = std::fma(factor, root_[c] - element, value[c]);
      } else if (Reduction == Kind::kSum ||
                 job_.winner[source][column_ + c] == job_.position[edge]) {
        value[c] = std::fma(factor, element, value[c]);
      }
    }
  }

  // The first of equal messages wins, and so does the first NaN. Min is the max of negated
  // messages.
  __device__ void challenge(int c, R challenger, int32_t edge) {
    const bool wins = winner[c] == kNoWinner || (!(challenger <= value[c]) && value[c] == value[c]);
    value[c] = wins ? challenger : value[c];
    winner[c] = wins ? edge : winner[c];
  }

  __device__ void merge_chunks(const Hubs<R>& hubs, CheckedEdges edges) {
    const int64_t first_slot = hubs.slot_of(edges.begin, true);
    const uint32_t chunks = (edges.size() - 1) / hubs.chunk_edges + 1;
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
      const int64_t slot = first_slot + 2 * chunk - (chunk > 0);
      const Packet<R, Columns> partial = load_packet<Columns>(hubs.partials.values[slot] + column_);
      broken_ |= hubs.owner[slot] != row_;
      FRONTGI_UNROLL
      for (int c = 0; c < Columns; ++c) {
        if constexpr (Reduction == Kind::kMax) {
          const int32_t edge = hubs.partials.winner[slot][column_ + c];
          broken_ |= edge == kNoWinner && partial.at[c] != partial.at[c];
          if (edge != kNoWinner) challenge(c, partial.at[c], edge);
        } else {
          value[c] += partial.at[c];
        }
      }
    }
  }

  __device__ uint32_t message_count(CheckedEdges edges) const {
    if (!job_.loop_weight) return greater(edges.size(), 1u);
    uint32_t count = 1;
    for (uint32_t edge = edges.begin; edge < edges.end; ++edge)
      count += job_.graph.col[edge] != row_;
    return count;
  }

  __device__ void finish(CheckedEdges edges) {
    R scale = job_.target_scale ? job_.target_scale[row_] : 1;
    if (job_.reduce == Reduce::kMean) scale /= message_count(edges);
    if (job_.reduce == Reduce::kMin) scale = -scale;
    FRONTGI_UNROLL
    for (int c = 0; c < Columns; ++c)
      value[c] = Reduction == Kind::kMax && winner[c] == kNoWinner ? 0 : value[c] * scale;
    if (job_.root_scale) {
      const Packet<T, Columns> root = load_packet<Columns>(job_.root[row_] + column_);
      FRONTGI_UNROLL
      for (int c = 0; c < Columns; ++c)
        value[c] = std::fma(*job_.root_scale[row_], widen(root.at[c]), value[c]);
    }
    FRONTGI_UNROLL
    for (int c = 0; c < Columns; ++c) {
      if (job_.bias) value[c] += job_.bias[column_ + c];
      if (job_.relu) value[c] = relu(value[c]);
    }
    poison_if_broken();
  }

  __device__ void poison_if_broken() {
    FRONTGI_UNROLL
    for (int c = 0; c < Columns; ++c) value[c] = broken_ ? kNan<R> : value[c];
  }

  const Aggregation<T>& job_;
  const int32_t row_, column_;
  R root_[Columns];
  bool broken_ = false;
};

template <class T>
bool has_full_packets(const Aggregation<T>& job) {
  return has_packets_of(job.x, kFullPacket<T>) && has_packets_of(job.root, kFullPacket<T>);
}

// Reduces every hub's chunks, for the kernel that follows.
template <class T>
class ReducedHubs {
 public:
  ReducedHubs(const Gpu& gpu, const Aggregation<T>& job);

  const Hubs<Real<T>>& view() const { return hubs_; }

 private:
  DeviceBuffer<Real<T>> values_;
  DeviceBuffer<int32_t> winners_, owners_;
  Hubs<Real<T>> hubs_;
};

}  // namespace frontgi::gpu
