#pragma once

#include "ops/arguments.h"

namespace frontgi::ops {

inline constexpr char kEdgeDotSchema[] =
    "edge_dot(Tensor at_target, Tensor at_source, Tensor rowptr, Tensor col, Tensor? winner, bool "
    "skip_loops) -> Tensor";

template <class Device>
Tensor edge_dot_op(Tensor at_target, Tensor at_source, Tensor rowptr, Tensor col,
                   OptionalTensor winner, bool skip_loops) {
  const Device device(at_source);
  at_source = features("at_source", at_source);
  CsrArguments graph{rowptr, col};
  graph.check(at_source);
  const int64_t width = at_source.size(1);
  at_target = features_like("at_target", at_target, at_source, graph.targets(), width);
  if (winner)
    winner = typed_matrix("winner", *winner, at_source, ScalarType::Int, graph.targets(), width);

  const Tensor out = allocate(at_source, {graph.edges()}, real_type(at_source.scalar_type()));
  dispatch_float(at_source.scalar_type(), [&]<class T>() {
    edge_dot(device, EdgeDot<T>{graph.view(at_source.size(0)), matrix<const T>(at_target),
                                matrix<const T>(at_source), matrix<const int32_t>(winner),
                                skip_loops, pointer<Real<T>>(out)});
  });
  return out;
}

}  // namespace frontgi::ops
