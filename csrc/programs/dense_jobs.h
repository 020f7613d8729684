// The descriptions of the dense jobs.
#pragma once

#include "programs/views.h"

namespace frontgi {

// [outputs, inputs] with any strides, so that a transposed weight needs no copy.
template <class T>
struct Weight {
  const T* data = nullptr;
  int64_t outputs = 0, inputs = 0, output_stride = 0, input_stride = 0;

  FRONTGI_HOST_DEVICE const T& operator()(int64_t output, int64_t input) const {
    return data[output * output_stride + input * input_stride];
  }
};

// out = relu(input * weight^T + root * root_weight^T + bias)
template <class T>
struct Dense {
  Weight<T> weight;
  Matrix<const T> root = {};
  Weight<T> root_weight = {};  // has no inputs where there is no root
  const Real<T>* bias = nullptr;
  bool relu = false;

  FRONTGI_HOST_DEVICE int64_t depth() const { return weight.inputs + root_weight.inputs; }
};

// What follows an aggregation: one dense layer, or the two of an MLP.
template <class T>
struct Update {
  Dense<T> first;
  Dense<T> second = {};
  bool has_second = false;
};

}  // namespace frontgi
