#pragma once

#include <span>

#include "ops/select_knn.h"

namespace frontgi::ops {

inline constexpr char kNeighbourEdgesSchema[] =
    "neighbour_edges(Tensor x, Tensor? queries, Tensor? batch, Tensor? query_batch, int k, float "
    "radius, "
    "bool loop, bool cosine, bool neighbour_first, str method) -> Tensor";

template <class Device>
Tensor neighbour_edges_op(Tensor x, OptionalTensor queries, OptionalTensor batch,
                          OptionalTensor query_batch, int64_t k, double radius, bool loop,
                          bool cosine, bool neighbour_first, Text method) {
  const Device device(x);
  require_value(radius >= 0, "r must not be negative or NaN, but it is ", radius);
  SearchArguments search({x, {}, batch}, queries, {}, query_batch, {}, k, cosine, method);
  search.radius = radius;
  if (!queries && (!loop || radius == 0)) search.self = Self::kExcluded;

  // A generous k is a cap rather than a count. The first table is narrow, and only the queries that
  // fill their row search again, into a wider one.
  const int64_t most = std::clamp<int64_t>(x.size(0), 1, k), query_count = search.queries.x.size(0);
  SearchArguments::Wanted wanted{
      query_count, std::min<int64_t>(most, std::isinf(radius) ? (batch ? 256 : most) : 64)};
  std::vector<SearchArguments::Result> rounds;
  std::vector<NeighbourTable> tables;
  int64_t edges = 0;
  while (true) {
    const SearchReport report = rounds.emplace_back(search.run(device, wanted)).report;
    tables.push_back(rounds.back().table());
    edges += report.edges;
    if (report.full_rows == 0 || wanted.columns == most) break;
    edges -= report.full_rows * wanted.columns;
    wanted = {.rows = report.full_rows,
              .columns = std::min(4 * wanted.columns, most),
              .slots = allocate(x, {query_count}, ScalarType::Int)};
    slot_full_rows(device, tables.back(), query_count, pointer<int32_t>(wanted.slots));
  }

  const Tensor edge_index = allocate(x, {2, edges}, ScalarType::Long);
  int64_t *const first = pointer<int64_t>(edge_index), *const second = first + edges;
  if (edges > 0)
    list_edges(device, std::span<const NeighbourTable>(tables), query_count,
               neighbour_first ? first : second, neighbour_first ? second : first);
  return edge_index;
}

}  // namespace frontgi::ops
