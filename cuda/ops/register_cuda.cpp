// Gives the operators their CUDA kernels. Schemas, checks and allocation are the CPU's own.

#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cpu.h>
#include <torch/csrc/inductor/aoti_torch/generated/c_shim_cuda.h>
#include <torch/csrc/stable/accelerator.h>

#include <atomic>

#include "cuda/kernels.h"
#include "cuda/runtime/platform.h"
#include "ops/operators.h"

namespace frontgi::ops {
namespace {

// The stable ABI cannot read this setting, so Python copies it here before each call.
std::atomic<bool> torch_allows_tf32 = false;

// The tensor's device, with torch's current stream, allocator and matmul.
class CudaDevice final : public gpu::Gpu {
 public:
  explicit CudaDevice(const Tensor& like) : like_(like) {
    // Dispatch comes here if any argument is on CUDA, so the first one may not be.
    require(like.is_cuda() == gpu::kTensorsOnDevice, "the tensors are not all on the same device");
    if (like.is_cuda()) guard_.emplace(like.get_device_index());
    TORCH_ERROR_CODE_CHECK(FRONTGI_TORCH_STREAM(like.get_device_index(), &stream));
    limits = gpu::limits_of(like.get_device_index());
    allows_tf32 = torch_allows_tf32 && limits.from_ampere;
  }

  std::shared_ptr<void> allocate(int64_t bytes) const override {
    const auto owner = std::make_shared<Tensor>(ops::allocate(like_, {bytes}, ScalarType::Byte));
    return {owner, owner->data_ptr()};
  }

  void matmul(gpu::Strided left, gpu::Strided right, const void* bias, bool accumulate,
              gpu::Strided out) const override {
    const auto wrap = [&](const void* data, gpu::Element element, const std::vector<int64_t>& sizes,
                          const std::vector<int64_t>& strides) {
      constexpr ScalarType kTypes[] = {ScalarType::Float, ScalarType::Double, ScalarType::BFloat16,
                                       ScalarType::Half};
      return torch::stable::from_blob(const_cast<void*>(data), sizes, strides, like_.device(),
                                      kTypes[static_cast<int>(element)]);
    };
    const auto tensor = [&](gpu::Strided view) {
      return wrap(view.data, view.element, {view.rows, view.columns},
                  {view.row_stride, view.column_stride});
    };
    const Tensor result = tensor(out);
    if (out.element != left.element)
      return multiply_into_float(tensor(left), tensor(right), result);
    if (!bias && !accumulate) {
      TORCH_ERROR_CODE_CHECK(
          FRONTGI_TORCH_BACKEND(mm_out)(result.get(), tensor(left).get(), tensor(right).get()));
      return;
    }
    const Tensor start = accumulate ? result : wrap(bias, out.element, {out.columns}, {1});
    TORCH_ERROR_CODE_CHECK(FRONTGI_TORCH_BACKEND(addmm_out)(
        result.get(), start.get(), tensor(left).get(), tensor(right).get(), 1, 1));
  }

 private:
  void multiply_into_float(Tensor left, Tensor right, const Tensor& out) const {
    using torch::stable::detail::from;
    if (left.scalar_type() == ScalarType::BFloat16 && !limits.from_ampere) {  // torch refuses it
      left = readable(left, ScalarType::Float);
      right = readable(right, ScalarType::Float);
    }
    StableIValue stack[] = {from(left), from(right), from(ScalarType::Float), from(out)};
    TORCH_ERROR_CODE_CHECK(
        torch_call_dispatcher("aten::mm", "dtype_out", stack, TORCH_ABI_VERSION));
    Stack(stack).next<Tensor>();  // releases the result
  }

  Tensor like_;
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] void frontgi_allow_tf32(bool allowed) {
  torch_allows_tf32 = allowed;
}

extern "C" [[gnu::visibility("default")]] const char* frontgi_cuda_obstacle() {
  return gpu::obstacle();
}

STABLE_TORCH_LIBRARY_IMPL(frontgi, CUDA, library) {
  for (const Operator& op : operators<CudaDevice>()) library.impl(op.name().c_str(), op.kernel);
}

}  // namespace frontgi::ops
