#pragma once

#include "cuda/ops/cuda_device.h"
#include "ops/epilogue.h"

namespace frontgi::ops {

// The gradient of an offset that nothing follows.
inline Tensor column_sums_op(Tensor x) {
  const CudaDevice device(x);
  x = features("x", x);
  const Tensor sums = allocate(x, {x.size(1)}, real_type(x.scalar_type()));
  dispatch_float(x.scalar_type(), [&]<class T>() {
    epilogue_backward(device, Epilogue<T>{}, {}, {}, matrix<const T>(x),
                      {.x = {}, .offset = pointer<Real<T>>(sums)});
  });
  return sums;
}

}  // namespace frontgi::ops
