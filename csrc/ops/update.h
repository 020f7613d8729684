#pragma once

#include "ops/products.h"

namespace frontgi::ops {

inline constexpr char kUpdateSchema[] =
    "update(Tensor x, Tensor weight, Tensor? root, Tensor? root_weight, Tensor? bias, str "
    "activation, bool spare_x=False, bool ignores_unread=False) -> Tensor";

template <class Device>
Tensor update_op(Tensor x, Tensor weight, OptionalTensor root, OptionalTensor root_weight,
                 OptionalTensor bias, Text activation, bool /* the last two are for backward */,
                 bool) {
  const Device device(x);
  x = features("x", x);
  require_value(root.has_value() == root_weight.has_value(),
                "root and root_weight must be given together");
  if (root) root = features_like("root", *root, x, x.size(0), kAny);
  DenseArguments dense{weight, root_weight, bias, activation};
  dense.check("weight", x, x.size(1), root);

  const Tensor out = allocate(x, {x.size(0), dense.outputs()}, x.scalar_type());
  apply_dense(device, x, dense, root, out);
  return out;
}

inline constexpr char kWeightGradientSchema[] = "weight_gradient(Tensor grad, Tensor x) -> Tensor";

template <class Device>
Tensor weight_gradient_op(Tensor grad, Tensor x) {
  const Device device(grad);
  grad = features("grad", grad);
  x = features_like("x", x, grad, grad.size(0), kAny);
  const Tensor out = allocate(x, {grad.size(1), x.size(1)}, x.scalar_type());
  sum_outer_products(device, grad, x, out);
  return out;
}

}  // namespace frontgi::ops
