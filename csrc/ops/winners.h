// Max and min in training: `pick_winners` records which edge won each element, and `route` sends a
// gradient back along those edges.
#pragma once

#include <tuple>

#include "ops/arguments.h"

namespace frontgi::ops {

inline constexpr char kPickWinnersSchema[] =
    "pick_winners(Tensor x, " FRONTGI_GRAPH_SCHEMA
    ", str reduce, Tensor? edge_weight, Tensor? loop_weight) -> (Tensor out, Tensor winner)";

template <class Device>
std::tuple<Tensor, Tensor> pick_winners_op(Tensor x, Tensor rowptr, Tensor col, OptionalTensor,
                                           OptionalTensor, OptionalTensor, Text reduce,
                                           OptionalTensor edge_weight, OptionalTensor loop_weight) {
  const Device device(x);
  require_value(reduce == "max" || reduce == "min", "reduce is '", reduce,
                "'; expected 'max' or 'min'");
  Neighbourhood call{.x = x,
                     .graph = {rowptr, col},
                     .reduce = reduce,
                     .edge_weight = edge_weight,
                     .loop_weight = loop_weight};
  call.check();
  const Tensor out = allocate(x, {call.graph.targets(), x.size(1)}, x.scalar_type());
  const Tensor winner = allocate(x, {call.graph.targets(), x.size(1)}, ScalarType::Int);
  dispatch_float(x.scalar_type(), [&]<class T>() {
    aggregate(device, call.view<T>(), Sink<T>{matrix<T>(out), matrix<int32_t>(winner)});
  });
  return {out, winner};
}

inline constexpr char kRouteSchema[] =
    "route(Tensor grad, Tensor winner, Tensor t_rowptr, Tensor t_col, Tensor t_position, Tensor? "
    "t_weight) -> Tensor";

template <class Device>
Tensor route_op(Tensor grad, Tensor winner, Tensor t_rowptr, Tensor t_col, Tensor t_position,
                OptionalTensor t_weight) {
  const Device device(grad);
  Neighbourhood call{
      .x = grad, .graph = {t_rowptr, t_col}, .reduce = "sum", .edge_weight = t_weight};
  call.check();
  winner = typed_matrix("winner", winner, grad, ScalarType::Int, grad.size(0), grad.size(1));
  t_position = id_vector("t_position", t_position, grad);
  require(t_position.size(0) == call.graph.edges(), "t_position must have shape [",
          call.graph.edges(), "], but it has ", Shape{t_position});
  const Tensor out = allocate(grad, {call.graph.targets(), grad.size(1)}, grad.scalar_type());
  dispatch_float(grad.scalar_type(), [&]<class T>() {
    Aggregation<T> job = call.view<T>();
    job.reduce = Reduce::kRouted;
    job.winner = matrix<const int32_t>(winner);
    job.position = ids(t_position);
    aggregate(device, job, Sink<T>{matrix<T>(out)});
  });
  return out;
}

}  // namespace frontgi::ops
