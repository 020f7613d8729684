#pragma once

#include <algorithm>
#include <tuple>

#include "knn/points.h"
#include "ops/arguments.h"

namespace frontgi::ops {

inline constexpr const char* kMethodNames[] = {"auto", "pca", "axes", "brute"};

inline Method parse_method(const std::string& name) {
  const auto found = std::ranges::find(kMethodNames, name);
  require_value(found != std::end(kMethodNames), "method is '", name,
                "'; expected 'auto', 'pca', 'axes' or 'brute'");
  return static_cast<Method>(found - kMethodNames);
}

// PointSet<T> as tensors.
struct PointArguments {
  Tensor x;
  OptionalTensor splits, batch, mask = {};

  void check(const SideNames& names, const char* mask_name, const Tensor& first) {
    x = features(names.x, x);
    require_like(names.x, x, first);
    require_matrix(names.x, x, kAny, first.size(1));
    require_value(x.size(1) > 0, names.x, " must have at least one column");
    require_value(!(splits && batch), names.splits, " and ", names.batch, " cannot both be given");
    if (splits) {
      splits = id_vector(names.splits, *splits, x);
      require_value(splits->size(0) > 0, names.splits,
                    " is empty, but it must rise from 0 to the point count");
    }
    if (batch) {
      batch = id_vector(names.batch, *batch, x);
      require(batch->size(0) == x.size(0), names.batch, " must have shape [", x.size(0),
              "], but it has ", Shape{*batch});
    }
    if (mask) {
      require_same_device(mask_name, *mask, x);
      require(
          mask->scalar_type() == ScalarType::Bool && mask->dim() == 1 && mask->size(0) == x.size(0),
          mask_name, " must be a bool tensor of shape [", x.size(0), "], but it is ",
          mask->scalar_type(), " of shape ", Shape{*mask});
      mask = readable(*mask, ScalarType::Bool);
    }
  }

  template <class T>
  PointSet<T> view() const {
    return {matrix<const T>(x), splits ? ids(*splits) : Ids{}, splits ? splits->size(0) : 0,
            batch ? ids(*batch) : Ids{}, pointer<const bool>(mask)};
  }
};

// Search<T> as tensors. Without queries of their own, the points search among themselves.
struct SearchArguments {
  PointArguments points, queries;
  Self self;
  int64_t k;
  double radius;
  bool cosine;
  Method method;

  SearchArguments(PointArguments points_given, OptionalTensor query_x, OptionalTensor query_splits,
                  OptionalTensor query_batch, OptionalTensor can_query, int64_t k, bool cosine,
                  const std::string& method)
      : points(points_given),
        queries{query_x.value_or(points.x), query_splits, query_batch, can_query},
        self(query_x ? Self::kNone : Self::kFirst),
        k(k),
        radius(INFINITY),
        cosine(cosine),
        method(parse_method(method)) {
    require_value(k > 0, "k must be positive, but it is ", k);
    require_value(query_x || !(query_splits || query_batch),
                  "query_splits and query_batch need queries");
    points.check(kPointNames, "can_be_found", points.x);
    if (!query_x) queries = {points.x, points.splits, points.batch, can_query};
    queries.check(kQueryNames, "can_query", points.x);
  }

  struct Result {
    Tensor index, distance;
    OptionalTensor slots;
    SearchReport report;

    NeighbourTable table() const { return {matrix<int64_t>(index), pointer<const int32_t>(slots)}; }
  };

  struct Wanted {
    int64_t rows, columns;
    bool distances = false, candidates = false;
    OptionalTensor slots = {};  // as in NeighbourTable
  };

  template <class Device>
  Result run(const Device& device, const Wanted& wanted) const {
    const int64_t rows = wanted.rows, columns = wanted.columns;
    const bool with_distance = wanted.distances;
    require_value(columns <= kMaxCount, "k is ", columns, ", but the limit is ", kMaxCount);
    const ScalarType type = points.x.scalar_type();
    Result result{allocate(points.x, {rows, columns}, ScalarType::Long),
                  allocate(points.x, {with_distance ? rows : 0, columns}, real_type(type)),
                  wanted.slots,
                  {}};
    dispatch_float(type, [&]<class T>() {
      const Search<T> job{points.view<T>(), queries.view<T>(), self, columns, radius, cosine,
                          method,           wanted.candidates};
      const Neighbours<Real<T>> out{
          result.table(), with_distance ? matrix<Real<T>>(result.distance) : Matrix<Real<T>>{}};
      result.report = select_knn(device, job, out);
    });
    return result;
  }
};

inline constexpr char kSelectKnnSchema[] =
    "select_knn(Tensor x, Tensor? queries, Tensor? row_splits, Tensor? query_splits, Tensor? "
    "batch, "
    "Tensor? query_batch, Tensor? can_be_found, Tensor? can_query, int k, bool cosine, str method)"
    " -> (Tensor distance, Tensor index)";

template <class Device>
std::tuple<Tensor, Tensor> select_knn_op(Tensor x, OptionalTensor queries,
                                         OptionalTensor row_splits, OptionalTensor query_splits,
                                         OptionalTensor batch, OptionalTensor query_batch,
                                         OptionalTensor can_be_found, OptionalTensor can_query,
                                         int64_t k, bool cosine, Text method) {
  const Device device(x);
  const SearchArguments search({x, row_splits, batch, can_be_found}, queries, query_splits,
                               query_batch, can_query, k, cosine, method);
  const auto result =
      search.run(device, {.rows = search.queries.x.size(0), .columns = k, .distances = true});
  return {result.distance, result.index};
}

// For benchmarks and tests.
inline constexpr char kSearchStatisticsSchema[] =
    "_search_statistics(Tensor x, Tensor? row_splits, int k, str method) -> (int candidates, str "
    "method)";

template <class Device>
std::tuple<int64_t, std::string> search_statistics_op(Tensor x, OptionalTensor row_splits,
                                                      int64_t k, Text method) {
  const Device device(x);
  const SearchReport report =
      SearchArguments({x, row_splits, {}}, {}, {}, {}, {}, k, false, method)
          .run(device, {.rows = x.size(0), .columns = k, .candidates = true})
          .report;
  return {report.candidates, kMethodNames[static_cast<int>(report.method)]};
}

}  // namespace frontgi::ops
