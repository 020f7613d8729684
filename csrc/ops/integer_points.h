// Integer points are searched as doubles, which hold every whole number below kWholeLimit. Rounding
// is monotonic, so a pair beyond that limit can never pass for one within it.
#pragma once

#include <algorithm>
#include <array>

#include "ops/tensors.h"
#include "programs/knn_jobs.h"

namespace frontgi::ops {

inline bool is_integer(ScalarType type) {
  using enum ScalarType;
  constexpr std::array kIntegers{Char, Short, Int, Long, Byte, UInt16, UInt32, UInt64};
  return std::ranges::count(kIntegers, type) > 0;
}

// The least and greatest value in each column of some matrices of doubles. A GPU waits for them.
class Extent {
 public:
  explicit Extent(int64_t columns) : low_(columns, INFINITY), high_(columns, -INFINITY) {}

  void include(const Tensor& rows) {
    if (rows.size(0) == 0) return;
    const Tensor low = reduce("aten::amin", rows), high = reduce("aten::amax", rows);
    for (size_t column = 0; column < low_.size(); ++column) {
      low_[column] = std::min(low_[column], pointer<double>(low)[column]);
      high_[column] = std::max(high_[column], pointer<double>(high)[column]);
    }
  }

  double magnitude() const { return std::max(-std::ranges::min(low_), std::ranges::max(high_)); }

  // The bounding box's squared diagonal, which bounds every squared distance.
  double squared_diagonal() const {
    double sum = 0;
    for (size_t column = 0; column < low_.size(); ++column)
      sum += std::pow(std::max(high_[column] - low_[column], 0.0), 2);
    return sum;
  }

 private:
  static Tensor reduce(const char* op, const Tensor& rows) {
    using torch::stable::detail::from, torch::stable::detail::to;
    StableIValue stack[] = {from(rows), from(std::vector<int64_t>{0}), from(false)};
    TORCH_ERROR_CODE_CHECK(torch_call_dispatcher(op, "", stack, TORCH_ABI_VERSION));
    return torch::stable::to(to<Tensor>(stack[0]),
                             torch::stable::Device(torch::headeronly::DeviceType::CPU));
  }

  std::vector<double> low_, high_;
};

template <class Device>
Tensor offsets_from(const Device& device, const Tensor& origin, const Tensor& points) {
  const Tensor from = readable(origin, ScalarType::Long), to = readable(points, ScalarType::Long),
               offsets = allocate(points, points.sizes().vec(), ScalarType::Double);
  subtract_origin(device, matrix<const int64_t>(to), pointer<const int64_t>(from),
                  matrix<double>(offsets));
  return offsets;
}

// Makes doubles of the points and their queries, of which either are integers. Returns whether
// some distance between integers may be rounded.
template <class Device>
bool widen_integers(const Device& device, Tensor& x, Tensor& queries, bool cosine) {
  const bool same = x.get() == queries.get();
  const Tensor given_x = x, given_queries = queries;
  const auto convert = [&](const auto& to_doubles) {
    x = to_doubles(given_x);
    queries = same ? x : to_doubles(given_queries);
    Extent extent(x.size(1));
    if (is_integer(given_x.scalar_type())) extent.include(x);
    if (is_integer(given_queries.scalar_type()) && !same) extent.include(queries);
    return extent;
  };
  Extent extent = convert([](const Tensor& side) { return readable(side, ScalarType::Double); });
  const bool whole =
      is_integer(given_x.scalar_type()) && is_integer(given_queries.scalar_type()) && !cosine;
  if (extent.magnitude() >= kWholeLimit / 2) {
    // A difference could be rounded. But points far from zero, as timestamps are, may be close.
    require_value(
        whole, "x or queries holds an integer of 2^52 or more, which cannot be measured exactly ",
        cosine ? "under cosine" : "against floats");
    require_value(std::sqrt(extent.squared_diagonal()) < kWholeLimit / 2,
                  "x or queries holds integer points that lie 2^52 or more apart, which cannot be "
                  "measured exactly");
    const Tensor origin =
        torch::stable::select(given_x.size(0) > 0 ? given_x : given_queries, 0, 0);
    extent = convert([&](const Tensor& side) { return offsets_from(device, origin, side); });
  }
  return whole && extent.squared_diagonal() >= kWholeLimit;
}

}  // namespace frontgi::ops
