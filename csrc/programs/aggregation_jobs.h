// The descriptions of the jobs that walk a graph's edges.
#pragma once

#include "programs/edge_program.h"

namespace frontgi {

enum class Reduce {
  kSum,
  kMean,
  kMax,
  kMin,
  kRouted,      // the gradient of max and min: a column passes only over the edge that won it
  kDifference,  // the gradient of distances: a sum whose messages are root[i] - x[j]
};

// A winner is the position of an edge in `col`, or one of these.
inline constexpr int32_t kNoWinner = -1;
inline constexpr int32_t kLoopWinner = -2;

//   out[i] = relu(target_scale[i] * reduce(messages of i) + root_scale[i] * root[i] + bias)
//
// Edge e from j brings edge_weight[e] * source_scale[j] * x[j]. With loop_weight, stored loops are
// skipped and i is its own last neighbour with that weight. Every pointer but x may be null.
template <class T>
struct Aggregation {
  using R = Real<T>;

  Csr graph;
  Matrix<const T> x;
  Reduce reduce = Reduce::kSum;
  const R* edge_weight = nullptr;
  const R* source_scale = nullptr;
  const R* target_scale = nullptr;
  const R* loop_weight = nullptr;
  Matrix<const T> root = {};
  Matrix<const R> root_scale = {};  // one column, whose stride is 0 for a single factor
  const R* bias = nullptr;
  bool relu = false;

  // For kRouted, where `graph` is the transpose: the winners, and each edge's forward position.
  Matrix<const int32_t> winner = {};
  Ids position = {};

  FRONTGI_HOST_DEVICE int64_t width() const { return x.width; }
  FRONTGI_HOST_DEVICE int64_t loops() const { return loop_weight ? graph.targets : 0; }

  FRONTGI_HOST_DEVICE bool picks_winner() const {
    return reduce == Reduce::kMax || reduce == Reduce::kMin;
  }

  // The same job on some of the columns.
  FRONTGI_HOST_DEVICE Aggregation columns(Range range) const {
    Aggregation slice = *this;
    slice.x = x.columns(range);
    slice.root = root.columns(range);
    slice.winner = winner.columns(range);
    if (bias) slice.bias += range.begin;
    return slice;
  }
};

// GravNet's [mean, max] of weight[e] * h[j]. The source h.rows is padding.
template <class T>
struct MeanAndMax {
  Csr graph;
  Matrix<const T> h;
  const Real<T>* weight;

  FRONTGI_HOST_DEVICE int64_t width() const { return h.width; }
  FRONTGI_HOST_DEVICE int64_t loops() const { return 0; }
};

// out[e] = dot(at_target[i], at_source[j]) for each edge e from j to i.
template <class T>
struct EdgeDot {
  Csr graph;
  Matrix<const T> at_target, at_source;
  Matrix<const int32_t> winner;  // if present, only the columns that e won count
  bool skip_loops;               // stored loops get 0
  Real<T>* out;
};

FRONTGI_ENTRY(template <class T> void, aggregate, const Aggregation<T>& job, Sink<T> out)
FRONTGI_ENTRY(template <class T> void, edge_dot, const EdgeDot<T>& job)
// The graph must have been validated.
FRONTGI_ENTRY(template <class T> void, mean_and_max, const MeanAndMax<T>& job, Sink<T> out)

}  // namespace frontgi
