// A GPU's tasks are kept behind the elements of a graph's rowptr, in its storage. So they follow
// the graph through Python, TorchScript and autograd, and die with it, and no schema names them.
// One more word of storage says that no row is long. A kernel checks whatever it finds there.
#pragma once

#include "ops/tensors.h"
#include "programs/graph_tasks.h"

namespace frontgi::ops {

inline Tensor allocate_with_tasks(const Tensor& like, int64_t rows, int64_t edges,
                                  bool has_no_long_row) {
  const int64_t size = rows + 1, stride = 1;
  const Tensor whole =
      allocate(like, {size + TaskSizes::of(rows, edges).count + has_no_long_row}, ScalarType::Int);
  AtenTensorHandle rowptr;  // which, unlike a narrowed tensor, is no view
  TORCH_ERROR_CODE_CHECK(
      aoti_torch__reinterpret_tensor(whole.get(), 1, &size, &stride, 0, &rowptr));
  return Tensor(rowptr);
}

inline uint32_t* tasks_behind(const Tensor& rowptr) {
  return pointer<uint32_t>(rowptr) + rowptr.size(0);
}

inline TaskHints hints_behind(const Tensor& rowptr, int64_t edges) {
  if (rowptr.scalar_type() != ScalarType::Int || rowptr.storage_offset() != 0) return {};
  int64_t bytes;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_storage_size(rowptr.get(), &bytes));
  const int64_t spare = bytes / 4 - rowptr.size(0) - TaskSizes::of(rowptr.size(0) - 1, edges).count;
  return spare == 0 || spare == 1 ? TaskHints{tasks_behind(rowptr), spare == 1} : TaskHints{};
}

}  // namespace frontgi::ops
