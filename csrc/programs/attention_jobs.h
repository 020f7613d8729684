// The descriptions of attention's jobs.
//
// A row of features is `heads` runs of as many channels. What belongs to an edge and a head, such
// as a score, is in a matrix with a row for each *slot*: the edges in the order of `col`, and then
// the added loops. The slot of a stored loop that an added one replaces holds zeros.
#pragma once

#include "programs/edge_program.h"

namespace frontgi {

struct Slots {
  Csr graph;
  int64_t loop_count = 0;
  Ids position = {};  // where `graph` is the transpose: each edge's slot

  FRONTGI_HOST_DEVICE int64_t loops() const { return loop_count; }
  FRONTGI_HOST_DEVICE int64_t count() const { return graph.edges + loop_count; }

  // An edge's row in the matrices by slot. On a GPU, the positions have not been validated.
  template <class Index>
  FRONTGI_HOST_DEVICE int64_t slot_of(EdgeOf<Index> edge) const {
    if (!position) return edge.index;
    const uint32_t slot = position[edge.index];
    return slot < graph.edges ? slot : 0;
  }
  template <class Index>
  FRONTGI_HOST_DEVICE int64_t slot_of(LoopOf<Index> loop) const {
    return loop.index;
  }
};

// GATv2's leaky ReLU, whose input is the sum of both ends' rows and of attributes[slot] * weight.
template <class R>
struct Gate {
  R slope = 1;
  Matrix<const R> attributes = {}, weight = {};  // [slots, depth] and [depth, width], or absent
};

template <class T>
struct EdgePairs : Slots {
  Matrix<const T> at_target, at_source;
  int64_t heads;
  Gate<Real<T>> gate;

  FRONTGI_HOST_DEVICE int64_t channels() const { return at_source.width / heads; }
};

// out[slot, head] = dot(at_target[i], at_source[j]), or dot(attention, the gate's output).
template <class T>
struct EdgeScores : EdgePairs<T> {
  const Real<T>* attention;  // may be null
  Matrix<Real<T>> out;
};

// out[slot - slots.begin] = weights[slot, head] * the gate's derivative, times factors[i].
template <class T>
struct EdgeGates : EdgePairs<T> {
  Matrix<const Real<T>> weights, factors;  // `factors` may be absent
  Range slots;
  Matrix<Real<T>> out;
};

// The softmax over each row's slots of leaky_relu(scale * (source_term[j] + target_term[i] +
// scores[slot])).
template <class R>
struct Softmax : Slots {
  int64_t heads;
  Matrix<const R> scores, target_term, source_term;  // any may be absent
  R scale, slope;
  Matrix<const R> weights = {}, grad = {};  // backward's: the result, and its gradient
  Matrix<const R> by_row = {};              // what the first of two walks leaves for the second
  Matrix<R> by_slot = {};                   // what the second writes

  FRONTGI_HOST_DEVICE int64_t width() const { return heads; }
};

// out[i] = the sum of weights[slot, head] * x[j], plus the bias.
template <class T>
struct HeadSum : Slots {
  Matrix<const T> x;
  Matrix<const Real<T>> weights;
  const Real<T>* bias = nullptr;

  FRONTGI_HOST_DEVICE int64_t width() const { return x.width; }
  FRONTGI_HOST_DEVICE int64_t heads() const { return weights.width; }
};

// With s[i] as the sum of weights[slot, head] * the gate's derivative at own[i] + x[j],
// out[i] = attention * s[i], and products[i] = own[i] * s[i].
template <class T>
struct GatedSum : HeadSum<T> {
  Matrix<const T> own;
  Gate<Real<T>> gate;
  const Real<T>* attention;
  Matrix<Real<T>> products;
};

// Throws if an index is out of range. The CPU's other kernels need that to have been done.
void validate_slots(const Cpu& cpu, const Slots& slots);
namespace gpu {
inline void validate_slots(const Gpu&, const Slots&) {}
}  // namespace gpu

FRONTGI_ENTRY(template <class T> void, edge_scores, const EdgeScores<T>& job)
FRONTGI_ENTRY(template <class T> void, edge_gates, const EdgeGates<T>& job)
FRONTGI_ENTRY(template <class T> void, head_sum, const HeadSum<T>& job, Matrix<T> out)
FRONTGI_ENTRY(template <class T> void, gated_sum, const GatedSum<T>& job, Matrix<T> out)
// `scratch` is [targets, 2 * heads].
FRONTGI_ENTRY(template <class R> void, edge_softmax, Softmax<R> job, Matrix<R> scratch,
              Matrix<R> weights)
// `scratch` is [targets, heads].
FRONTGI_ENTRY(template <class R> void, edge_softmax_backward, Softmax<R> job, Matrix<R> scratch,
              Matrix<R> of_scores, Matrix<R> of_target_term)

}  // namespace frontgi
