// Tensors on the page pool. Their storage cannot be resized, as PyG's reversible layers do to the
// results of a forward pass. So Python asks for them only where it knows what becomes of a result.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <vector>

#include "runtime/page_pool.h"

// From torch 2.11 on. Before that, no tensor could tell its maker that it had died.
extern "C" [[gnu::weak, gnu::visibility("default")]] AOTITorchError torch_from_blob(
    void* data, int64_t dimensions, const int64_t* sizes, const int64_t* strides, int64_t offset,
    int32_t dtype, int32_t device_type, int32_t device_index, AtenTensorHandle* result,
    int32_t layout, const uint8_t* metadata, int64_t metadata_size, void (*deleter)(void*, void*),
    void* context);

namespace frontgi::ops {

inline thread_local bool pools_results = false;

// A tensor in the pool's memory, if the matrix is large enough.
inline std::optional<torch::stable::Tensor> pooled_tensor(const std::vector<int64_t>& sizes,
                                                          torch::headeronly::ScalarType type) {
  const auto dtype = torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
  int64_t bytes;
  if (!torch_from_blob || sizes.size() != 2 ||
      __builtin_mul_overflow(sizes[0] * sizes[1], aoti_torch_dtype_element_size(dtype), &bytes))
    return std::nullopt;
  void* const data = take_pages(bytes);
  if (!data) return std::nullopt;

  const int64_t strides[] = {sizes[1], 1};
  const auto give_back = [](void* pages, void* size) {
    give_back_pages(pages, reinterpret_cast<intptr_t>(size));
  };
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(torch_from_blob(
      data, 2, sizes.data(), strides, 0, dtype, aoti_torch_device_type_cpu(), -1, &handle,
      aoti_torch_layout_strided(), nullptr, 0, give_back, reinterpret_cast<void*>(bytes)));
  return torch::stable::Tensor(handle);
}

}  // namespace frontgi::ops
