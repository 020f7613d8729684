// Non-owning views and element types: the vocabulary that CPU and CUDA kernels share.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define FRONTGI_HOST_DEVICE __host__ __device__
#define FRONTGI_ROLLED _Pragma("unroll 1")  // unrolled, a loop can cost a GPU tens of registers
#else
#define FRONTGI_HOST_DEVICE
#define FRONTGI_ROLLED
#endif

// Declares a kernel's entry point for each device. The operators choose between the two by their
// first argument. `head` is what comes before the name, such as `template <class T> void`.
#define FRONTGI_ENTRY(head, name, ...)    \
  head name(const Cpu& cpu, __VA_ARGS__); \
  namespace gpu {                         \
  head name(const Gpu& gpu, __VA_ARGS__); \
  }

namespace frontgi {

struct Cpu;
namespace gpu {
class Gpu;
}

// Storage only: kernels widen on load and narrow on store.
enum class BFloat16 : uint16_t {};
enum class Half : uint16_t {};

// The type in which arithmetic on T is done.
template <class T>
using Real = std::conditional_t<std::is_same_v<std::remove_const_t<T>, double>, double, float>;

#define FRONTGI_FOR_EACH_FLOAT(X) X(float) X(double) X(BFloat16) X(Half)
#define FRONTGI_FOR_EACH_REAL(X) X(float) X(double)

// Nodes, edges and columns are counted in 31 bits. Offsets into memory are always 64-bit.
inline constexpr int64_t kMaxCount = INT32_MAX - 1;

FRONTGI_HOST_DEVICE constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

FRONTGI_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

struct Range {
  int64_t begin = 0, end = 0;

  FRONTGI_HOST_DEVICE int64_t size() const { return end - begin; }

  // One of `parts` near-equal parts.
  FRONTGI_HOST_DEVICE Range part(int64_t index, int64_t parts) const {
    return {begin + size() * index / parts, begin + size() * (index + 1) / parts};
  }

  // One of the consecutive pieces of `length`; the last may be short.
  FRONTGI_HOST_DEVICE Range piece(int64_t index, int64_t length) const {
    const int64_t first = begin + index * length;
    return {first, first + length < end ? first + length : end};
  }
};

// The first index from which on `holds` is true, or the end.
template <class Holds>
FRONTGI_HOST_DEVICE int64_t first_where(Range range, const Holds& holds) {
  while (range.size() > 0) {
    const int64_t middle = (range.begin + range.end) / 2;
    range = holds(middle) ? Range{range.begin, middle} : Range{middle + 1, range.end};
  }
  return range.begin;
}

// Rows of adjacent elements. Any row stride is allowed, zero included.
template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0, width = 0, stride = 0;

  FRONTGI_HOST_DEVICE T* operator[](int64_t row) const { return data + row * stride; }
  FRONTGI_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  FRONTGI_HOST_DEVICE Matrix<const T> read_only() const { return {data, rows, width, stride}; }

  // A part of an absent matrix is absent.
  FRONTGI_HOST_DEVICE Matrix row_range(Range range) const {
    return {data ? (*this)[range.begin] : nullptr, range.size(), width, stride};
  }
  FRONTGI_HOST_DEVICE Matrix columns(Range range) const {
    return {data ? data + range.begin : nullptr, rows, range.size(), stride};
  }
};

// An int32 or int64 array. A valid id fits 31 bits, so on a little-endian machine it is the first
// word of its element, and one kernel serves both types without a branch.
struct Ids {
  const int32_t* words = nullptr;
  int64_t step = 1;

  FRONTGI_HOST_DEVICE int32_t operator[](int64_t index) const { return words[index * step]; }
  FRONTGI_HOST_DEVICE explicit operator bool() const { return words != nullptr; }

  // An id in full, before it is narrowed, for validation.
  FRONTGI_HOST_DEVICE int64_t unchecked(int64_t index) const {
    return step == 1 ? words[index] : reinterpret_cast<const int64_t*>(words)[index];
  }
};

// Offsets must rise from 0 to `total`.
FRONTGI_HOST_DEVICE inline bool is_bad_offset(Ids offsets, int64_t index, int64_t count,
                                              int64_t total) {
  const int64_t value = offsets.unchecked(index);
  return (index == 0 ? value != 0 : value < offsets.unchecked(index - 1) || value > total) ||
         (index == count - 1 && value != total);
}

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

}  // namespace frontgi
