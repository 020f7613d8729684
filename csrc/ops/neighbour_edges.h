#pragma once

#include "ops/select_knn.h"

namespace frontgi::ops {

inline Keep parse_keep(const std::string& name) {
  require_value(name == "lowest" || name == "nearest", "keep is '", name,
                "'; expected 'lowest' or 'nearest'");
  return name == "lowest" ? Keep::kLowest : Keep::kNearest;
}

struct EdgeIndex {
  Tensor tensor;
  int64_t *neighbour, *query;

  EdgeIndex(const Tensor& like, int64_t edges, bool neighbour_first)
      : tensor(allocate(like, {2, edges}, ScalarType::Long)),
        neighbour(pointer<int64_t>(tensor) + (neighbour_first ? 0 : edges)),
        query(pointer<int64_t>(tensor) + (neighbour_first ? edges : 0)) {}
};

// One search into a padded table of `width` columns. It gives nothing if a row may be longer.
template <class Device>
OptionalTensor edges_by_table(const Device& device, SearchArguments search, int64_t width,
                              bool neighbour_first) {
  search.gives_up_when_full = width < search.k;
  search.k = width;
  const Tensor table = search.new_table(ScalarType::Long);
  const SearchReport report = search.run(device, {pointer<int64_t>(table), width});
  if (search.gives_up_when_full && report.full_rows > 0) return std::nullopt;
  const EdgeIndex edges(table, report.edges, neighbour_first);
  if (report.edges > 0)
    list_edges(device, matrix<const int64_t>(table), edges.neighbour, edges.query);
  return edges.tensor;
}

// Counts the rows, which is quick, and then searches straight into the result. So one that cannot
// be held is refused early, and nothing else of its size is needed.
template <class Device>
Tensor edges_by_counting(const Device& device, SearchArguments search, bool neighbour_first) {
  Tensor offsets = allocate(search.points.x, {search.queries.x.size(0) + 1}, ScalarType::Long);
  int64_t* const starts = pointer<int64_t>(torch::stable::zero_(offsets));
  SearchArguments count = search;
  count.keep = Keep::kCount;
  const SearchReport counted = count.run(device, {.lengths = starts});
  require_countable(counted.edges);
  const EdgeIndex edges(offsets, counted.edges, neighbour_first);
  if (counted.edges == 0) return edges.tensor;
  exclusive_sum(device, starts, offsets.size(0));
  search.k = counted.longest_row;
  search.run(device, {.index = edges.neighbour, .starts = starts, .query = edges.query});
  return edges.tensor;
}

inline constexpr char kNeighbourEdgesSchema[] =
    "neighbour_edges(Tensor x, Tensor? queries, Tensor? batch, Tensor? query_batch, int k, "
    "float radius, bool loop, bool cosine, bool neighbour_first, str method, "
    "str keep=\"nearest\") -> Tensor";

template <class Device>
Tensor neighbour_edges_op(Tensor x, OptionalTensor queries, OptionalTensor batch,
                          OptionalTensor query_batch, int64_t k, double radius, bool loop,
                          bool cosine, bool neighbour_first, Text method, Text keep) {
  const Device device(x);
  require_value(radius >= 0, "r must not be negative or NaN, but it is ", radius);
  if (std::isinf(radius * radius)) radius = INFINITY;
  SearchArguments search(device, {x, {}, batch}, queries, {}, query_batch, {}, k, cosine, method);
  search.k = std::clamp<int64_t>(x.size(0), 1, k);
  search.radius = radius;
  search.keep = parse_keep(keep);
  if (!queries && search.keep == Keep::kLowest) search.self = Self::kOrdinary;
  if (!queries && (!loop || radius == 0)) search.self = Self::kExcluded;
  // On a line, squares may be rounded but keep their order, and only that shows in the edges.
  search.may_round &= x.size(1) > 1;
  require_value(!search.may_round || radius * radius <= kWholeLimit || std::isinf(radius), "r is ",
                radius,
                ", but x holds integer points, whose squared distances are exact only below 2^53: "
                "convert x to float64 to accept rounding");

  // A generous k is a cap rather than a count, so a narrow table will usually do. One beyond half a
  // gigabyte takes long enough to fill that it is worth knowing first whether the result fits.
  constexpr int64_t kLargestTable = 1 << 26;
  const int64_t width =
      std::min<int64_t>(search.k, std::isinf(radius) ? (batch ? 256 : search.k) : 64);
  if (search.queries.x.size(0) * width <= kLargestTable) {
    if (const OptionalTensor edges = edges_by_table(device, search, width, neighbour_first))
      return *edges;
  }
  return edges_by_counting(device, search, neighbour_first);
}

}  // namespace frontgi::ops
