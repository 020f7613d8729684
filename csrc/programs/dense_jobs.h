// The descriptions of the dense jobs.
#pragma once

#include "programs/aggregation_jobs.h"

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

template <class T>
void update(const Cpu& cpu, Matrix<const T> x, const Dense<T>& dense, Matrix<T> out);

template <class T>
void aggregate_update(const Cpu& cpu, const Aggregation<T>& job, const Update<T>& update,
                      Matrix<T> out);

// out = grad^T * x
template <class T>
void weight_gradient(const Cpu& cpu, Matrix<const T> grad, Matrix<const T> x, Matrix<T> out);

namespace gpu {
// A GPU leaves its products to cuBLAS, unless this can aggregate and multiply at once.
template <class T>
bool try_fused_tiles(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& update,
                     Matrix<T> out);
}  // namespace gpu

}  // namespace frontgi
