#pragma once

#include "ops/arguments.h"

namespace frontgi::ops {

inline constexpr char kAggregateSchema[] =
    "aggregate(" FRONTGI_NEIGHBOURHOOD_SCHEMA ", Tensor? bias, str activation) -> Tensor";

template <class Device>
void aggregate_op(StableIValue* values, uint64_t, uint64_t) {
  Stack stack(values);
  Neighbourhood call = Neighbourhood::read(stack);
  OptionalTensor bias = stack.next<OptionalTensor>();
  const std::string activation = stack.next<Text>();

  const Device device(call.x);
  call.check();
  const ScalarType type = call.x.scalar_type();
  bias = factors("bias", bias, call.x, call.x.size(1), type);
  const Tensor out = allocate(call.x, {call.graph.targets(), call.x.size(1)}, type);
  dispatch_float(type, [&]<class T>() {
    Aggregation<T> job = call.view<T>();
    job.bias = pointer<const Real<T>>(bias);
    job.relu = is_relu(activation);
    aggregate(device, job, Sink<T>{matrix<T>(out)});
  });
  stack.set_result(out);
}

}  // namespace frontgi::ops
