#pragma once

#include <tuple>

#include "ops/attention.h"
#include "programs/message_jobs.h"

namespace frontgi::ops {

#define FRONTGI_MESSAGE_SCHEMA                                                               \
  "Tensor? edge, Tensor? edge_id, bool multiplies, Tensor? edge_attr, Tensor? edge_weight, " \
  "str activation, float alpha, Tensor? scale"

// Messages<T> as tensors.
struct MessageArguments {
  Tensor x;
  OptionalTensor edge, edge_id;
  bool multiplies;
  GateArguments projected;
  Activation activation;
  double alpha;
  OptionalTensor scale, shift;

  template <class Device>
  void check(const Device& device, const Slots& slots, int64_t targets, bool statistics) {
    require_value(statistics || !shift, "shift is only for statistics");
    if (shift) shift = features_like("shift", *shift, x, targets, x.size(1));
    const int64_t edges = slots.graph.edges;
    if (edge) edge = features_like("edge", *edge, x, edges, x.size(1));
    if (edge_id) {
      edge_id = id_vector("edge_id", *edge_id, x);
      require(edge_id->size(0) == edges, "edge_id must have shape [", edges, "], but it has ",
              Shape{*edge_id});
      validate_slots(device, Slots{slots.graph, 0, ids(*edge_id)});
    }
    projected.check(x, slots);
    scale = factors("scale", scale, x, edges, x.scalar_type());
  }

  template <class T>
  Messages<T> view(const Slots& slots) const {
    using R = Real<T>;
    return {slots,
            matrix<const T>(x),
            matrix<const T>(edge),
            edge_id ? ids(*edge_id) : Ids{},
            multiplies,
            projected.view<R>(),
            activation,
            static_cast<R>(alpha),
            pointer<const R>(scale),
            matrix<const T>(shift)};
  }
};

inline constexpr char kReduceMessagesSchema[] =
    "reduce_messages(Tensor x, " FRONTGI_GRAPH_SCHEMA ", " FRONTGI_MESSAGE_SCHEMA
    ", bool statistics, Tensor? shift=None) -> (Tensor out, Tensor winner)";

template <class Device>
std::tuple<Tensor, Tensor> reduce_messages_op(Tensor x, Tensor rowptr, Tensor col, OptionalTensor,
                                              OptionalTensor, OptionalTensor, OptionalTensor edge,
                                              OptionalTensor edge_id, bool multiplies,
                                              OptionalTensor edge_attr, OptionalTensor edge_weight,
                                              Text activation, double alpha, OptionalTensor scale,
                                              bool statistics, OptionalTensor shift) {
  const Device device(x);
  x = features("x", x);
  SlotArguments graph{{rowptr, col}, false};
  const Slots slots = graph.checked(device, x, x.size(0));
  MessageArguments call{
      x,     edge,  edge_id, multiplies, {1, edge_attr, edge_weight}, parse_activation(activation),
      alpha, scale, shift};
  call.check(device, slots, slots.graph.targets, statistics);

  const int64_t targets = slots.graph.targets, width = x.size(1);
  const ScalarType type = x.scalar_type();
  const Tensor out = statistics ? allocate(x, {targets, kStatistics * width}, real_type(type))
                                : allocate(x, {targets, width}, type);
  const Tensor winner = allocate(x, {targets, statistics ? 2 * width : 0}, ScalarType::Int);
  dispatch_float(type, [&]<class T>() {
    if (!statistics) return message_sum(device, call.view<T>(slots), matrix<T>(out));
    message_statistics(device, call.view<T>(slots),
                       Sink<Real<T>>{matrix<Real<T>>(out), matrix<int32_t>(winner)});
  });
  return {out, winner};
}

inline constexpr char kReduceMessagesBackwardSchema[] =
    "reduce_messages_backward(Tensor grad, Tensor? winner, Tensor x, Tensor rowptr, Tensor col, "
    "Tensor position, " FRONTGI_MESSAGE_SCHEMA
    ", bool wants_edge, Tensor? shift=None) -> (Tensor of_x, Tensor of_edge)";

// The graph is the transpose. There are winners only if there were statistics.
template <class Device>
std::tuple<Tensor, Tensor> reduce_messages_backward_op(Tensor grad, OptionalTensor winner, Tensor x,
                                                       Tensor rowptr, Tensor col, Tensor position,
                                                       OptionalTensor edge, OptionalTensor edge_id,
                                                       bool multiplies, OptionalTensor edge_attr,
                                                       OptionalTensor edge_weight, Text activation,
                                                       double alpha, OptionalTensor scale,
                                                       bool wants_edge, OptionalTensor shift) {
  const Device device(x);
  x = features("x", x);
  const int64_t width = x.size(1);
  grad = *real_matrix("grad", grad, x, kAny, (winner ? kStatistics : 1) * width);
  if (winner) winner = typed_matrix("winner", *winner, x, ScalarType::Int, grad.size(0), 2 * width);
  SlotArguments graph{{rowptr, col}, false, position};
  const Slots slots = graph.checked(device, x, grad.size(0));
  require_matrix("x", x, slots.graph.targets, width);
  MessageArguments call{
      x,     edge,  edge_id, multiplies, {1, edge_attr, edge_weight}, parse_activation(activation),
      alpha, scale, shift};
  call.check(device, slots, grad.size(0), winner.has_value());

  const Tensor of_x = allocate(x, {x.size(0), width}, x.scalar_type()),
               of_edge = allocate(x, {wants_edge ? slots.graph.edges : 0, width}, x.scalar_type());
  dispatch_float(x.scalar_type(), [&]<class T>() {
    const MessageGradients<T> job{call.view<T>(slots), matrix<const Real<T>>(grad),
                                  matrix<const int32_t>(winner),
                                  wants_edge ? matrix<T>(of_edge) : Matrix<T>{}};
    message_gradients(device, job, matrix<T>(of_x));
  });
  return {of_x, of_edge};
}

}  // namespace frontgi::ops
