#pragma once

#include "cuda/ops/cuda_device.h"
#include "ops/gravnet_reduce.h"

namespace frontgi::ops {

inline std::tuple<Tensor, Tensor> gravnet_backward_op(Tensor grad, Tensor winner, Tensor h,
                                                      Tensor index, Tensor distance) {
  const CudaDevice device(grad);
  check_gravnet_table(h, index, distance);
  const int64_t queries = index.size(0), width = h.size(1);
  require_value(width <= gpu::kMostGravNetColumns, "h has ", width, " columns, but the limit is ",
                gpu::kMostGravNetColumns);
  grad = features_like("grad", grad, h, queries, 2 * width);
  winner = typed_matrix("winner", winner, h, ScalarType::Int, queries, width);
  const Tensor of_h = allocate(h, h.sizes().vec(), h.scalar_type()),
               of_distance = allocate(h, index.sizes().vec(), distance.scalar_type());
  dispatch_float(h.scalar_type(), [&]<class T>() {
    const GravNetReduction<T> table{matrix<const T>(h),
                                    matrix<const int64_t>(index),
                                    matrix<const Real<T>>(distance),
                                    {},
                                    matrix<int32_t>(winner)};
    gravnet_backward(device, table, matrix<const T>(grad), matrix<T>(of_h),
                     pointer<Real<T>>(of_distance));
  });
  return {of_h, of_distance};
}

}  // namespace frontgi::ops
