#pragma once

#include "ops/arguments.h"

namespace frontgi::ops {

inline constexpr char kDifferenceSumSchema[] =
    "difference_sum(Tensor at_target, Tensor at_source, Tensor rowptr, Tensor col, Tensor "
    "edge_weight) -> Tensor";

template <class Device>
Tensor difference_sum_op(Tensor at_target, Tensor at_source, Tensor rowptr, Tensor col,
                         Tensor edge_weight) {
  const Device device(at_source);
  const ScalarType type = at_source.scalar_type();
  require(type == real_type(type), "at_source must be float32 or float64, but it is ", type);
  Neighbourhood call{
      .x = at_source, .graph = {rowptr, col}, .reduce = "sum", .edge_weight = edge_weight};
  call.check();
  at_target =
      features_like("at_target", at_target, at_source, call.graph.targets(), at_source.size(1));
  const Tensor out = allocate(at_target, {at_target.size(0), at_target.size(1)}, type);
  dispatch_float(type, [&]<class T>() {
    Aggregation<T> job = call.view<T>();
    job.reduce = Reduce::kDifference;
    job.root = matrix<const T>(at_target);
    aggregate(device, job, Sink<T>{matrix<T>(out)});
  });
  return out;
}

}  // namespace frontgi::ops
