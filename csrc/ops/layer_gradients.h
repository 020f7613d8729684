#pragma once

#include <tuple>

#include "ops/on_cpu.h"
#include "update/layer_gradients.h"

namespace frontgi::ops {

// The graph and its factors are those of the way back. Results that are not wanted are empty.
inline constexpr char kLayerGradientsSchema[] =
    "_layer_gradients(Tensor grad, Tensor x, Tensor weight, Tensor? root_weight, bool with_bias, "
    "Tensor? rectified, Tensor? rowptr, Tensor? col, Tensor? edge_weight, Tensor? source_scale, "
    "Tensor? target_scale, Tensor? loop_weight, Tensor? root_scale)"
    " -> (Tensor of_x, Tensor of_weight, Tensor of_root_weight, Tensor of_bias)";

inline std::tuple<Tensor, Tensor, Tensor, Tensor> layer_gradients_op(
    Tensor grad, Tensor x, Tensor weight, OptionalTensor root_weight, bool with_bias,
    OptionalTensor rectified, OptionalTensor rowptr, OptionalTensor col, OptionalTensor edge_weight,
    OptionalTensor source_scale, OptionalTensor target_scale, OptionalTensor loop_weight,
    OptionalTensor root_scale) {
  grad = features("grad", grad);
  const ScalarType type = grad.scalar_type();
  require(grad.is_cpu() && type == real_type(type), "grad must be float32 or float64, on the CPU");
  const int64_t nodes = grad.size(0), outputs = grad.size(1);
  x = features_like("x", x, grad, nodes, kAny);
  const int64_t inputs = x.size(1);
  require_value(nodes > 0 && outputs > 0 && inputs > 0, "grad and x must not be empty");
  require_value(rowptr.has_value() == col.has_value() && !(rowptr ? rectified : root_weight),
                "rowptr and col go together, with root_weight and without rectified");
  if (rectified) rectified = features_like("rectified", *rectified, grad, nodes, outputs);
  for (const Tensor& each : {weight, root_weight.value_or(weight)}) {
    require_like("weight", each, grad);
    require_matrix("weight", each, outputs, inputs);
  }
  std::optional<Neighbourhood> back;
  if (rowptr) {
    back = {grad,         {*rowptr, *col}, "sum",        edge_weight, source_scale,
            target_scale, loop_weight,     std::nullopt, root_scale};
    back->check();
    require_value(back->graph.targets() == nodes, "the graph must have a row for each of x");
  }

  const Tensor of_x = allocate(x, {nodes, inputs}, type),
               of_weight = allocate(x, {outputs, inputs}, type),
               of_root_weight = allocate(x, {root_weight ? outputs : 0, inputs}, type),
               of_bias = allocate(x, {with_bias ? outputs : 0}, type);
  dispatch_float(type, [&]<class T>() {
    using R = Real<T>;
    const auto transposed = [&](const Tensor& tensor) {
      return Weight<R>{pointer<const R>(tensor), inputs, outputs, tensor.stride(1),
                       tensor.stride(0)};
    };
    layer_gradients(
        calling_thread(),
        LayerGradients<R>{matrix<const R>(grad),
                          matrix<const R>(x),
                          matrix<const R>(rectified),
                          back ? std::optional(back->view<R>()) : std::nullopt,
                          transposed(weight),
                          root_weight ? transposed(*root_weight) : Weight<R>{},
                          matrix<R>(of_x),
                          matrix<R>(of_weight),
                          root_weight ? matrix<R>(of_root_weight) : Matrix<R>{},
                          {with_bias ? pointer<R>(of_bias) : nullptr, 1, outputs, outputs}});
  });
  return {of_x, of_weight, of_root_weight, of_bias};
}

}  // namespace frontgi::ops
