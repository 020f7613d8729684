#pragma once

#include "ops/products.h"

namespace frontgi::ops {

inline constexpr char kAggregateUpdateSchema[] =
    "aggregate_update(" FRONTGI_NEIGHBOURHOOD_SCHEMA
    ", Tensor weight, Tensor? root_weight, Tensor? bias, str activation"
    ", Tensor? second_weight, Tensor? second_bias, str second_activation"
    ", bool spare_x=False) -> Tensor";

template <class Device>
void aggregate_update_op(StableIValue* values, uint64_t, uint64_t) {
  Stack stack(values);
  Neighbourhood call = Neighbourhood::read(stack);
  DenseArguments first{stack.next<Tensor>(), stack.next<OptionalTensor>(),
                       stack.next<OptionalTensor>(), stack.next<Text>()};
  const OptionalTensor second_weight = stack.next<OptionalTensor>();
  DenseArguments second{second_weight.value_or(first.weight), std::nullopt,
                        stack.next<OptionalTensor>(), stack.next<Text>()};
  stack.next<bool>();  // spare_x is for backward

  const Device device(call.x);
  call.check(first.root_weight.has_value());
  first.check("weight", call.x, call.x.size(1), call.root);
  if (second_weight) second.check("second_weight", call.x, first.outputs(), std::nullopt);
  require_value(second_weight || !(second.bias || is_relu(second.activation)),
                "second_bias and second_activation need a second_weight");

  const Tensor out =
      allocate(call.x, {call.graph.targets(), second.outputs()}, call.x.scalar_type());
  apply_layers(device, call,
               LayerArguments{first, second_weight ? std::optional(second) : std::nullopt}, out);
  stack.set_result(out);
}

}  // namespace frontgi::ops
