#pragma once

#include "ops/select_knn.h"

namespace frontgi::ops {

inline constexpr char kNeighbourEdgesSchema[] =
    "neighbour_edges(Tensor x, Tensor? queries, Tensor? batch, Tensor? query_batch, int k, float "
    "radius, "
    "bool loop, bool cosine, bool neighbour_first, str method) -> Tensor";

template <class Device>
Tensor neighbour_edges_op(Tensor x, OptionalTensor queries, OptionalTensor batch,
                          OptionalTensor query_batch, int64_t k, double radius, bool loop,
                          bool cosine, bool neighbour_first, std::string method) {
  const Device device(x);
  require_value(radius >= 0, "r must not be negative or NaN, but it is ", radius);
  SearchArguments search({x, {}, batch}, queries, {}, query_batch, {}, k, cosine, method);
  search.radius = radius;
  if (!queries && (!loop || radius == 0)) search.self = Self::kExcluded;

  // A generous k is a cap rather than a count, so the table grows only while some row fills it.
  const int64_t most = std::clamp<int64_t>(x.size(0), 1, k);
  int64_t columns = std::min<int64_t>(most, std::isinf(radius) ? (batch ? 256 : most) : 64);
  auto found = search.run(device, columns, false);
  while (found.report.fullest_row == columns && columns < most) {
    columns = std::min(4 * columns, most);
    found = search.run(device, columns, false);
  }

  const int64_t edges = found.report.edges;
  const Tensor edge_index = allocate(x, {2, edges}, ScalarType::Long);
  int64_t *const first = pointer<int64_t>(edge_index), *const second = first + edges;
  if (edges > 0)
    list_edges(device, matrix<const int64_t>(found.index), neighbour_first ? first : second,
               neighbour_first ? second : first);
  return edge_index;
}

}  // namespace frontgi::ops
