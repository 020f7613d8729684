// From torch tensors to the views that kernels take, with the checks that make those views safe.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <stdexcept>
#include <vector>

#include "ops/pooled_tensor.h"
#include "programs/error_text.h"
#include "programs/views.h"
#include "runtime/memory.h"

namespace frontgi::ops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

// A wrong shape, dtype or device is a RuntimeError, as in torch; a wrong value is a ValueError.
template <class Error = std::runtime_error, class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) throw Error(message(parts...));
}

template <class... Parts>
void require_value(bool condition, const Parts&... parts) {
  require<std::invalid_argument>(condition, parts...);
}

// Formats a shape only if the message is needed.
struct Shape {
  const Tensor& tensor;
};

inline std::ostream& operator<<(std::ostream& text, const Shape& shape) {
  text << "[";
  for (int64_t axis = 0; axis < shape.tensor.dim(); ++axis)
    text << (axis ? ", " : "") << shape.tensor.size(axis);
  return text << "]";
}

inline bool is_float(ScalarType type) {
  return type == ScalarType::Float || type == ScalarType::Double || type == ScalarType::BFloat16 ||
         type == ScalarType::Half;
}

inline ScalarType real_type(ScalarType type) {
  return type == ScalarType::Double ? type : ScalarType::Float;
}

// Calls visit.operator()<T>() for a type that is_float.
template <class Visit>
void dispatch_float(ScalarType type, const Visit& visit) {
  if (type == ScalarType::Float) return visit.template operator()<float>();
  if (type == ScalarType::Double) return visit.template operator()<double>();
  if (type == ScalarType::BFloat16) return visit.template operator()<BFloat16>();
  visit.template operator()<Half>();
}

// The stable ABI reports only that a call failed, so this repeats what torch's allocator said.
[[noreturn]] inline void throw_no_room(const Tensor& like, const std::vector<int64_t>& sizes,
                                       ScalarType type) {
  std::string wanted;
  for (const int64_t size : sizes) wanted += message(wanted.empty() ? "" : " x ", size);
  wanted += message(" elements of ", type);
  if (like.is_cpu()) throw_out_of_memory(wanted);
  throw std::runtime_error("CUDA out of memory. Tried to allocate " + wanted);
}

inline Tensor allocate(const Tensor& like, const std::vector<int64_t>& sizes, ScalarType type) {
  if (pools_results && like.is_cpu() && is_float(type)) {
    if (const OptionalTensor pooled = pooled_tensor(sizes, type)) return *pooled;
  }
  try {
    const Tensor tensor = torch::stable::new_empty(like, sizes, type);
    if (tensor.is_cpu())
      advise_huge_pages(tensor.data_ptr(), tensor.numel() * tensor.element_size());
    return tensor;
  } catch (const std::runtime_error&) {
    throw_no_room(like, sizes, type);
  }
}

// The tensor itself if kernels can read it as `type`, with adjacent elements along the last axis. A
// GPU also needs a matrix's rows to be less than 4 GiB apart.
inline Tensor readable(const Tensor& tensor, ScalarType type) {
  const bool adjacent = tensor.dim() == 0 || tensor.size(-1) <= 1 || tensor.stride(-1) == 1;
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.data_ptr()) % tensor.element_size() == 0;
  const bool is_far_apart = tensor.dim() == 2 &&
                            tensor.stride(0) * tensor.element_size() > UINT32_MAX &&
                            !tensor.is_cpu() && !tensor.is_contiguous();
  if (adjacent && aligned && !is_far_apart && tensor.scalar_type() == type) return tensor;
  Tensor copy = allocate(tensor, tensor.sizes().vec(), type);
  return torch::stable::copy_(copy, tensor);
}

inline void require_same_device(const char* name, const Tensor& tensor, const Tensor& first) {
  require(tensor.device() == first.device(), name,
          " is not on the same device as the other tensors");
}

inline constexpr int64_t kAny = -1;

inline void require_matrix(const char* name, const Tensor& tensor, int64_t rows, int64_t width) {
  require(tensor.dim() == 2, name, " must have two dimensions, but its shape is ", Shape{tensor});
  require(rows == kAny || tensor.size(0) == rows, name, " must have ", rows,
          " rows, but its shape is ", Shape{tensor});
  require(width == kAny || tensor.size(1) == width, name, " must have ", width,
          " columns, but its shape is ", Shape{tensor});
  require_value(tensor.size(0) <= kMaxCount && tensor.size(1) <= kMaxCount, name, " has shape ",
                Shape{tensor}, ", but the limit is ", kMaxCount, " each way");
}

inline void require_like(const char* name, const Tensor& tensor, const Tensor& first) {
  require_same_device(name, tensor, first);
  require(tensor.scalar_type() == first.scalar_type(), name, " has dtype ", tensor.scalar_type(),
          ", but the features have ", first.scalar_type());
}

// An operator's first matrix, which sets its dtype and device.
inline Tensor features(const char* name, const Tensor& tensor) {
  require(is_float(tensor.scalar_type()), name,
          " must be float32, float64, bfloat16 or float16, but it is ", tensor.scalar_type());
  require_matrix(name, tensor, kAny, kAny);
  return readable(tensor, tensor.scalar_type());
}

inline Tensor features_like(const char* name, const Tensor& tensor, const Tensor& first,
                            int64_t rows, int64_t width) {
  require_like(name, tensor, first);
  require_matrix(name, tensor, rows, width);
  return readable(tensor, tensor.scalar_type());
}

inline Tensor typed_matrix(const char* name, const Tensor& tensor, const Tensor& first,
                           ScalarType type, int64_t rows, int64_t width) {
  require_same_device(name, tensor, first);
  require(tensor.scalar_type() == type, name, " must have dtype ", type, ", but it has ",
          tensor.scalar_type());
  require_matrix(name, tensor, rows, width);
  return readable(tensor, type);
}

inline void require_factors(const char* name, const Tensor& tensor, const Tensor& first,
                            int64_t count) {
  require_same_device(name, tensor, first);
  require(is_float(tensor.scalar_type()), name, " must be floating point, but it is ",
          tensor.scalar_type());
  require(tensor.dim() == 1 && tensor.size(0) == count, name, " must have shape [", count,
          "], but it has ", Shape{tensor});
}

// One factor per edge, node or column, converted to the type of the arithmetic.
inline OptionalTensor factors(const char* name, const OptionalTensor& tensor, const Tensor& first,
                              int64_t count, ScalarType type) {
  if (!tensor) return std::nullopt;
  require_factors(name, *tensor, first, count);
  return readable(*tensor, real_type(type));
}

inline Tensor id_vector(const char* name, const Tensor& tensor, const Tensor& first) {
  require_same_device(name, tensor, first);
  const ScalarType type = tensor.scalar_type();
  require(type == ScalarType::Int || type == ScalarType::Long, name,
          " must be int32 or int64, but it is ", type);
  require(tensor.dim() == 1, name, " must have one dimension, but its shape is ", Shape{tensor});
  require_value(tensor.size(0) <= kMaxCount, name, " has ", tensor.size(0),
                " entries, but the limit is ", kMaxCount);
  return readable(tensor, type);
}

template <class T>
T* pointer(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

template <class T>
T* pointer(const OptionalTensor& tensor) {
  return tensor ? pointer<T>(*tensor) : nullptr;
}

template <class T>
Matrix<T> matrix(const Tensor& tensor) {
  return {pointer<T>(tensor), tensor.size(0), tensor.size(1), tensor.stride(0)};
}

template <class T>
Matrix<T> matrix(const OptionalTensor& tensor) {
  return tensor ? matrix<T>(*tensor) : Matrix<T>{};
}

inline Ids ids(const Tensor& tensor) {
  return {pointer<const int32_t>(tensor),
          static_cast<int64_t>(tensor.element_size() / sizeof(int32_t))};
}

}  // namespace frontgi::ops
