// The operators of attention. programs/attention_jobs.h says what a slot is.
#pragma once

#include <tuple>

#include "ops/products.h"
#include "programs/attention_jobs.h"

namespace frontgi::ops {

// A matrix of any float type, as the type of the arithmetic.
inline OptionalTensor real_matrix(const char* name, const OptionalTensor& tensor,
                                  const Tensor& first, int64_t rows, int64_t width) {
  if (!tensor) return std::nullopt;
  require_same_device(name, *tensor, first);
  require_matrix(name, *tensor, rows, width);
  return readable(features(name, *tensor), real_type(first.scalar_type()));
}

inline void require_heads(int64_t heads, int64_t width) {
  require_value(heads > 0 && width >= heads && width % heads == 0, "heads is ", heads,
                ", which does not divide ", width, " columns into channels");
}

// Slots as tensors. With `loops`, each node that is both a source and a target gets one.
struct SlotArguments {
  CsrArguments graph;
  bool loops;
  OptionalTensor position = {};

  template <class Device>
  Slots checked(const Device& device, const Tensor& first, int64_t sources) {
    graph.check(first);
    if (position) {
      position = id_vector("position", *position, first);
      require(position->size(0) == graph.edges(), "position must have shape [", graph.edges(),
              "], but it has ", Shape{*position});
    }
    const Slots slots{graph.view(sources), loops ? std::min(graph.targets(), sources) : 0,
                      position ? ids(*position) : Ids{}};
    validate_slots(device, slots);
    return slots;
  }
};

// Gate<R> as tensors.
struct GateArguments {
  double slope;
  OptionalTensor edge_attr, edge_weight;

  void check(const Tensor& x, const Slots& slots) {
    require_value(edge_attr.has_value() == edge_weight.has_value(),
                  "edge_attr and edge_weight must be given together");
    edge_weight = real_matrix("edge_weight", edge_weight, x, kAny, x.size(1));
    if (edge_attr)
      edge_attr = real_matrix("edge_attr", edge_attr, x, slots.count(), edge_weight->size(0));
  }

  template <class R>
  Gate<R> view() const {
    return {static_cast<R>(slope), matrix<const R>(edge_attr), matrix<const R>(edge_weight)};
  }
};

#define FRONTGI_GATE_SCHEMA "float slope, Tensor? edge_attr, Tensor? edge_weight"

inline constexpr char kEdgeScoresSchema[] =
    "edge_scores(Tensor at_target, Tensor at_source, " FRONTGI_GRAPH_SCHEMA
    ", bool loops, int heads, Tensor? attention, " FRONTGI_GATE_SCHEMA ") -> Tensor";

template <class Device>
Tensor edge_scores_op(Tensor at_target, Tensor at_source, Tensor rowptr, Tensor col, OptionalTensor,
                      OptionalTensor, OptionalTensor, bool loops, int64_t heads,
                      OptionalTensor attention, double slope, OptionalTensor edge_attr,
                      OptionalTensor edge_weight) {
  const Device device(at_source);
  const Tensor x = features("at_source", at_source);
  SlotArguments graph{{rowptr, col}, loops};
  const Slots slots = graph.checked(device, x, x.size(0));
  at_target = features_like("at_target", at_target, x, slots.graph.targets, x.size(1));
  require_heads(heads, x.size(1));
  attention = factors("attention", attention, x, x.size(1), x.scalar_type());
  require_value(attention || !edge_attr, "edge_attr needs an attention vector");
  GateArguments gate{slope, edge_attr, edge_weight};
  gate.check(x, slots);

  const Tensor out = allocate(x, {slots.count(), heads}, real_type(x.scalar_type()));
  dispatch_float(x.scalar_type(), [&]<class T>() {
    using R = Real<T>;
    const EdgePairs<T> pairs{slots, matrix<const T>(at_target), matrix<const T>(x), heads,
                             gate.view<R>()};
    edge_scores(device, EdgeScores<T>{pairs, pointer<const R>(attention), matrix<R>(out)});
  });
  return out;
}

inline constexpr char kGateGradientsSchema[] =
    "gate_gradients(Tensor at_target, Tensor at_source, Tensor weights, Tensor rowptr, Tensor col, "
    "bool loops, float slope, Tensor edge_attr, Tensor edge_weight, Tensor outer_weight, Tensor? "
    "factors) "
    "-> (Tensor of_attr, Tensor by_depth)";

// With the gates as a [slots, width] matrix, gates * outer_weight^T and edge_attr^T * gates. That
// matrix is made a piece at a time.
template <class Device>
std::tuple<Tensor, Tensor> gate_gradients_op(Tensor at_target, Tensor at_source, Tensor weights,
                                             Tensor rowptr, Tensor col, bool loops, double slope,
                                             Tensor edge_attr, Tensor edge_weight,
                                             Tensor outer_weight, OptionalTensor factors) {
  const Device device(at_source);
  const Tensor x = features("at_source", at_source);
  SlotArguments graph{{rowptr, col}, loops};
  const Slots slots = graph.checked(device, x, x.size(0));
  const int64_t width = x.size(1);
  at_target = features_like("at_target", at_target, x, slots.graph.targets, width);
  weights = *real_matrix("weights", weights, x, slots.count(), kAny);
  require_heads(weights.size(1), width);
  GateArguments gate{slope, edge_attr, edge_weight};
  gate.check(x, slots);
  const int64_t depth = edge_weight.size(0);
  outer_weight = *real_matrix("outer_weight", outer_weight, x, depth, width);
  factors = real_matrix("factors", factors, x, slots.graph.targets, width);

  const ScalarType real = real_type(x.scalar_type());
  // A piece fits a CPU's cache, or outlasts a GPU's launches. The second bound keeps the pieces'
  // sums smaller than edge_attr.
  const int64_t length = std::max((int64_t{1} << (Device::kIsGpu ? 25 : 21)) / width, width);
  const int64_t pieces = ceil_div(slots.count(), length);
  const Tensor gates = allocate(x, {std::min(length, slots.count()), width}, real),
               of_attr = allocate(x, {slots.count(), depth}, real),
               sums = allocate(x, {pieces, depth, width}, real);
  dispatch_float(x.scalar_type(), [&]<class T>() {
    using R = Real<T>;
    const EdgePairs<T> pairs{slots, matrix<const T>(at_target), matrix<const T>(x), weights.size(1),
                             gate.view<R>()};
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Range part = Range{0, slots.count()}.piece(piece, length);
      const auto rows_of = [&](Tensor whole, int64_t first) {
        return torch::stable::narrow(whole, 0, first, part.size());
      };
      const Tensor made = rows_of(gates, 0);
      edge_gates(device, EdgeGates<T>{pairs, matrix<const R>(weights), matrix<const R>(factors),
                                      part, matrix<R>(made)});
      apply_dense(device, made, DenseArguments{outer_weight, {}, {}, "none"}, std::nullopt,
                  rows_of(of_attr, part.begin));
      sum_outer_products(device, rows_of(*gate.edge_attr, part.begin), made,
                         torch::stable::select(sums, 0, piece));
    }
  });
  const int64_t first_axis[] = {0};
  return {of_attr, torch::stable::sum(sums, first_axis)};
}

// Softmax<R> as tensors.
struct SoftmaxArguments {
  OptionalTensor scores, target_term, source_term;
  SlotArguments graph;
  double scale, slope;
  Slots slots = {};

  template <class Device>
  void check(const Device& device, const Tensor& first, const Tensor& sources) {
    const int64_t heads = first.size(1);
    slots = graph.checked(device, first, node_count("sources", sources));
    scores = real_matrix("scores", scores, first, slots.count(), heads);
    target_term = real_matrix("target_term", target_term, first, slots.graph.targets, heads);
    source_term = real_matrix("source_term", source_term, first, slots.graph.sources, heads);
  }

  template <class R>
  Softmax<R> view(int64_t heads) const {
    return {slots,
            heads,
            matrix<const R>(scores),
            matrix<const R>(target_term),
            matrix<const R>(source_term),
            static_cast<R>(scale),
            static_cast<R>(slope)};
  }
};

#define FRONTGI_TERMS_SCHEMA "Tensor? scores, Tensor? target_term, Tensor? source_term"
#define FRONTGI_SOFTMAX_SCHEMA "Tensor sources, bool loops, float scale, float slope"

inline constexpr char kEdgeSoftmaxSchema[] =
    "edge_softmax(" FRONTGI_TERMS_SCHEMA ", " FRONTGI_GRAPH_SCHEMA ", " FRONTGI_SOFTMAX_SCHEMA
    ") -> Tensor";

template <class Device>
Tensor edge_softmax_op(OptionalTensor scores, OptionalTensor target_term,
                       OptionalTensor source_term, Tensor rowptr, Tensor col, OptionalTensor,
                       OptionalTensor, OptionalTensor, Tensor sources, bool loops, double scale,
                       double slope) {
  require_value(scores || source_term, "scores or source_term must be given");
  const Tensor first = scores ? features("scores", *scores) : features("source_term", *source_term);
  const Device device(first);
  SoftmaxArguments call{scores, target_term, source_term, {{rowptr, col}, loops}, scale, slope};
  call.check(device, first, sources);

  const ScalarType real = real_type(first.scalar_type());
  const int64_t heads = first.size(1);
  const Tensor totals = allocate(first, {call.slots.graph.targets, 2 * heads}, real),
               weights = allocate(first, {call.slots.count(), heads}, real);
  dispatch_float(real, [&]<class T>() {
    using R = Real<T>;
    edge_softmax(device, call.view<R>(heads), matrix<R>(totals), matrix<R>(weights));
  });
  return weights;
}

inline constexpr char kEdgeSoftmaxBackwardSchema[] =
    "edge_softmax_backward(Tensor grad, Tensor weights, " FRONTGI_TERMS_SCHEMA
    ", Tensor rowptr, Tensor col, " FRONTGI_SOFTMAX_SCHEMA
    ") -> (Tensor of_scores, Tensor of_target_term)";

template <class Device>
std::tuple<Tensor, Tensor> edge_softmax_backward_op(Tensor grad, Tensor weights,
                                                    OptionalTensor scores,
                                                    OptionalTensor target_term,
                                                    OptionalTensor source_term, Tensor rowptr,
                                                    Tensor col, Tensor sources, bool loops,
                                                    double scale, double slope) {
  const Device device(weights);
  weights = features("weights", weights);
  SoftmaxArguments call{scores, target_term, source_term, {{rowptr, col}, loops}, scale, slope};
  call.check(device, weights, sources);
  const int64_t heads = weights.size(1), count = call.slots.count(),
                targets = call.slots.graph.targets;
  weights = *real_matrix("weights", weights, weights, count, heads);
  grad = *real_matrix("grad", grad, weights, count, heads);

  const ScalarType real = weights.scalar_type();
  const Tensor means = allocate(weights, {targets, heads}, real),
               of_scores = allocate(weights, {count, heads}, real),
               of_target_term = allocate(weights, {targets, heads}, real);
  dispatch_float(real, [&]<class T>() {
    using R = Real<T>;
    Softmax<R> job = call.view<R>(heads);
    job.weights = matrix<const R>(weights);
    job.grad = matrix<const R>(grad);
    edge_softmax_backward(device, job, matrix<R>(means), matrix<R>(of_scores),
                          matrix<R>(of_target_term));
  });
  return {of_scores, of_target_term};
}

inline constexpr char kHeadSumSchema[] = "head_sum(Tensor x, Tensor weights, " FRONTGI_GRAPH_SCHEMA
                                         ", bool loops, Tensor? position, Tensor? bias) -> Tensor";

template <class Device>
Tensor head_sum_op(Tensor x, Tensor weights, Tensor rowptr, Tensor col, OptionalTensor,
                   OptionalTensor, OptionalTensor, bool loops, OptionalTensor position,
                   OptionalTensor bias) {
  const Device device(x);
  x = features("x", x);
  SlotArguments graph{{rowptr, col}, loops, position};
  const Slots slots = graph.checked(device, x, x.size(0));
  weights = *real_matrix("weights", weights, x, slots.count(), kAny);
  require_heads(weights.size(1), x.size(1));
  bias = factors("bias", bias, x, x.size(1), x.scalar_type());

  const Tensor out = allocate(x, {slots.graph.targets, x.size(1)}, x.scalar_type());
  dispatch_float(x.scalar_type(), [&]<class T>() {
    using R = const Real<T>;
    head_sum(device, HeadSum<T>{slots, matrix<const T>(x), matrix<R>(weights), pointer<R>(bias)},
             matrix<T>(out));
  });
  return out;
}

inline constexpr char kGatedSumSchema[] =
    "gated_sum(Tensor own, Tensor x, Tensor weights, Tensor rowptr, Tensor col, bool loops, "
    "Tensor? position, Tensor attention, " FRONTGI_GATE_SCHEMA ") -> (Tensor out, Tensor products)";

template <class Device>
std::tuple<Tensor, Tensor> gated_sum_op(Tensor own, Tensor x, Tensor weights, Tensor rowptr,
                                        Tensor col, bool loops, OptionalTensor position,
                                        Tensor attention, double slope, OptionalTensor edge_attr,
                                        OptionalTensor edge_weight) {
  const Device device(x);
  x = features("x", x);
  SlotArguments graph{{rowptr, col}, loops, position};
  const Slots slots = graph.checked(device, x, x.size(0));
  own = features_like("own", own, x, slots.graph.targets, x.size(1));
  weights = *real_matrix("weights", weights, x, slots.count(), kAny);
  require_heads(weights.size(1), x.size(1));
  GateArguments gate{slope, edge_attr, edge_weight};
  gate.check(x, slots);
  attention = *factors("attention", attention, x, x.size(1), x.scalar_type());

  const Tensor out = allocate(x, {slots.graph.targets, x.size(1)}, x.scalar_type()),
               products = allocate(x, {slots.graph.targets, x.size(1)}, real_type(x.scalar_type()));
  dispatch_float(x.scalar_type(), [&]<class T>() {
    using R = Real<T>;
    const HeadSum<T> sum{slots, matrix<const T>(x), matrix<const R>(weights)};
    gated_sum(device,
              GatedSum<T>{sum, matrix<const T>(own), gate.view<R>(), pointer<const R>(attention),
                          matrix<R>(products)},
              matrix<T>(out));
  });
  return {out, products};
}

}  // namespace frontgi::ops
