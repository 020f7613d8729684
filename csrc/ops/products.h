// The dense products of the operators, on checked tensors. A device that has a library for them
// overloads these.
#pragma once

#include "ops/arguments.h"

namespace frontgi::ops {

// Update<T> as tensors.
struct LayerArguments {
  DenseArguments first;
  std::optional<DenseArguments> second;

  template <class T>
  Update<T> view(const OptionalTensor& root) {
    return {first.view<T>(root), second ? second->view<T>(std::nullopt) : Dense<T>{},
            second.has_value()};
  }
};

template <class Device>
void apply_dense(const Device& device, const Tensor& x, DenseArguments dense,
                 const OptionalTensor& root, const Tensor& out) {
  dispatch_float(x.scalar_type(), [&]<class T>() {
    update(device, matrix<const T>(x), dense.view<T>(root), matrix<T>(out));
  });
}

// out = grad^T * x
template <class Device>
void sum_outer_products(const Device& device, const Tensor& grad, const Tensor& x, Tensor out) {
  dispatch_float(x.scalar_type(), [&]<class T>() {
    weight_gradient(device, matrix<const T>(grad), matrix<const T>(x), matrix<T>(out));
  });
}

template <class Device>
void apply_layers(const Device& device, const Neighbourhood& call, LayerArguments layers,
                  const Tensor& out) {
  dispatch_float(out.scalar_type(), [&]<class T>() {
    aggregate_update(device, call.view<T>(), layers.view<T>(call.root), matrix<T>(out));
  });
}

}  // namespace frontgi::ops
