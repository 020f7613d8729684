// Gives the operators their CUDA kernels. Schemas, checks and allocation are the CPU's own.

#include "cuda/ops/attend.h"
#include "cuda/ops/column_sums.h"
#include "cuda/ops/convert_graph.h"
#include "cuda/ops/gravnet.h"
#include "cuda/ops/products.h"
#include "ops/gpu_schemas.h"
#include "ops/operators.h"

namespace frontgi::ops {

extern "C" [[gnu::visibility("default")]] void frontgi_share_settings(bool allows_tf32,
                                                                      bool sums_in_float16) {
  torch_allows_tf32 = allows_tf32;
  torch_sums_in_float16 = sums_in_float16;
}

extern "C" [[gnu::visibility("default")]] const char* frontgi_cuda_obstacle() {
  return gpu::obstacle();
}

STABLE_TORCH_LIBRARY_IMPL(frontgi, CUDA, library) {
  std::vector<Operator> all = operators<CudaDevice>();
  all.insert(all.end(), {{kConvertGraphSchema, FRONTGI_BOX(&convert_graph_op)},
                         {kWithTasksSchema, FRONTGI_BOX(&with_tasks_op)},
                         {kColumnSumsSchema, FRONTGI_BOX(&column_sums_op)},
                         {kAttendSchema, FRONTGI_BOX(&attend_op)},
                         {kAttendBackwardSchema, FRONTGI_BOX(&attend_backward_op)},
                         {kGravNetBackwardSchema, FRONTGI_BOX(&gravnet_backward_op)}});
  for (const Operator& op : all) library.impl(op.name().c_str(), op.kernel);
}

STABLE_TORCH_LIBRARY_IMPL(frontgi_direct, CUDA, library) {
  for (const Operator& op : operators<CudaDevice>()) library.impl(op.name().c_str(), op.kernel);
}

}  // namespace frontgi::ops
