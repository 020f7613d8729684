#pragma once

#include <tuple>

#include "ops/arguments.h"
#include "programs/knn_jobs.h"

namespace frontgi::ops {

inline Tensor neighbour_table(const Tensor& index, const Tensor& first) {
  require_same_device("index", index, first);
  require(index.scalar_type() == ScalarType::Long || index.scalar_type() == ScalarType::Int,
          "index must be int32 or int64, but it is ", index.scalar_type());
  require_matrix("index", index, kAny, kAny);
  require_value(index.numel() <= kMaxCount, "index has ", index.numel(),
                " entries, but the limit is ", kMaxCount);
  return readable(index, ScalarType::Long);
}

inline void check_gravnet_table(Tensor& h, Tensor& index, Tensor& distance) {
  h = features("h", h);
  index = neighbour_table(index, h);
  require_same_device("distance", distance, h);
  require_matrix("distance", distance, index.size(0), index.size(1));
  distance = readable(features("distance", distance), real_type(h.scalar_type()));
}

inline constexpr char kGravNetReduceSchema[] =
    "gravnet_reduce(Tensor h, Tensor index, Tensor distance) -> (Tensor out, Tensor winner)";

template <class Device>
std::tuple<Tensor, Tensor> gravnet_reduce_op(Tensor h, Tensor index, Tensor distance) {
  const Device device(h);
  check_gravnet_table(h, index, distance);

  const Tensor out = allocate(h, {index.size(0), 2 * h.size(1)}, h.scalar_type());
  const Tensor winner = allocate(h, {index.size(0), h.size(1)}, ScalarType::Int);
  dispatch_float(h.scalar_type(), [&]<class T>() {
    gravnet_reduce(device, GravNetReduction<T>{matrix<const T>(h), matrix<const int64_t>(index),
                                               matrix<const Real<T>>(distance), matrix<T>(out),
                                               matrix<int32_t>(winner)});
  });
  return {out, winner};
}

inline constexpr char kNeighbourColSchema[] =
    "neighbour_col(Tensor index, Tensor sources) -> Tensor";

template <class Device>
Tensor neighbour_col_op(Tensor index, Tensor sources) {
  const Device device(index);
  index = neighbour_table(index, index);
  const Tensor col = allocate(index, {index.numel()}, ScalarType::Int);
  neighbour_col(device, matrix<const int64_t>(index), node_count("sources", sources),
                pointer<int32_t>(col));
  return col;
}

}  // namespace frontgi::ops
