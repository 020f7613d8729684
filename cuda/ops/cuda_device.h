// A GPU as the operators see it.
#pragma once

#include <torch/csrc/stable/accelerator.h>

#include <atomic>

#include "cuda/runtime/platform.h"
#include "ops/tensors.h"

namespace frontgi::ops {

// The stable ABI cannot read torch's settings, so Python copies them here before a product.
inline std::atomic<bool> torch_allows_tf32 = false, torch_sums_in_float16 = false;

// The tensor's device, with torch's current stream and allocator.
class CudaDevice final : public gpu::Gpu {
 public:
  static constexpr bool kIsGpu = true;

  explicit CudaDevice(const Tensor& like) : like_(like) {
    // Dispatch comes here if any argument is on CUDA, so the first one may not be.
    require(like.is_cuda() == gpu::kTensorsOnDevice, "the tensors are not all on the same device");
    if (like.is_cuda()) guard_.emplace(like.get_device_index());
    TORCH_ERROR_CODE_CHECK(FRONTGI_TORCH_STREAM(like.get_device_index(), &stream));
    limits = gpu::limits_of(like.get_device_index());
    allows_tf32 = torch_allows_tf32;
  }

  std::shared_ptr<void> allocate(int64_t bytes) const override {
    const auto owner = std::make_shared<Tensor>(ops::allocate(like_, {bytes}, ScalarType::Byte));
    return {owner, owner->data_ptr()};
  }

 private:
  Tensor like_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

}  // namespace frontgi::ops
