#pragma once

#include <optional>

#include "programs/aggregation_jobs.h"
#include "programs/dense_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// The whole backward of out = relu(aggregate(x) * weight^T + x * root_weight^T + bias).
//
// With g for the gradient before the ReLU, and pulled for g aggregated against the edges:
//   of_x = pulled * weight + g * root_weight        of_weight = pulled^T * x
//   of_root_weight = g^T * x                        of_bias = the column sums of g
template <class R>
struct LayerGradients {
  Matrix<const R> grad, x;
  Matrix<const R> rectified;           // `out`, if there is a ReLU and no graph
  std::optional<Aggregation<R>> back;  // of `grad`. Without a graph, pulled is g.
  Weight<R> weight, root_weight;       // transposed. A root weight needs a graph.
  Matrix<R> of_x, of_weight, of_root_weight, of_bias;
};

template <class R>
void layer_gradients(const Cpu& cpu, const LayerGradients<R>& job);

}  // namespace frontgi
