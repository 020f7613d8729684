#pragma once

#include <algorithm>
#include <tuple>

#include "ops/arguments.h"
#include "ops/integer_points.h"
#include "programs/knn_points.h"

namespace frontgi::ops {

inline constexpr const char* kMethodNames[] = {"auto", "pca", "axes", "brute"};

// What layers ask for. It is "auto" with the checks left to the device, so that a GPU need not
// wait.
inline constexpr char kMethodOfLayers[] = "auto_in_layer";

inline Method parse_method(const std::string& name) {
  if (name == kMethodOfLayers) return Method::kAuto;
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
    const ScalarType type = x.scalar_type();
    require(is_float(type) || is_integer(type), names.x,
            " must be float32, float64, bfloat16, float16 or of an integer type, but it is ", type);
    require_same_device(names.x, x, first);
    if (is_float(type) && is_float(first.scalar_type())) require_like(names.x, x, first);
    require_matrix(names.x, x, kAny, kAny);
    require_matrix(names.x, x, kAny, first.size(1));
    require_value(x.size(1) > 0, names.x, " must have at least one column");
    x = readable(x, type);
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
  double radius = INFINITY;
  bool cosine;
  Method method;
  bool may_wait;
  Keep keep = Keep::kNearest;
  bool gives_up_when_full = false, reports_all = false;
  bool may_round = false;  // a distance between integers, which then must not be used

  template <class Device>
  SearchArguments(const Device& device, PointArguments points_given, OptionalTensor query_x,
                  OptionalTensor query_splits, OptionalTensor query_batch, OptionalTensor can_query,
                  int64_t k, bool cosine, const std::string& method)
      : points(points_given),
        queries{query_x.value_or(points.x), query_splits, query_batch, can_query},
        self(query_x ? Self::kNone : Self::kFirst),
        k(k),
        cosine(cosine),
        method(parse_method(method)),
        may_wait(method != kMethodOfLayers) {
    require_value(k > 0, "k must be positive, but it is ", k);
    require_value(query_x || !(query_splits || query_batch),
                  "query_splits and query_batch need queries");
    points.check(kPointNames, "can_be_found", points.x);
    if (!query_x) queries = {points.x, points.splits, points.batch, can_query};
    queries.check(kQueryNames, "can_query", points.x);
    if (is_integer(points.x.scalar_type()) || is_integer(queries.x.scalar_type()))
      may_round = widen_integers(device, points.x, queries.x, cosine);
  }

  // Neighbours<R>, before R is known.
  struct Destination {
    int64_t* index = nullptr;
    int64_t width = 0;
    void* distance = nullptr;
    const int64_t* starts = nullptr;
    int64_t *query = nullptr, *lengths = nullptr;
  };

  template <class Device>
  SearchReport run(const Device& device, const Destination& to) const {
    SearchReport report;
    dispatch_float(points.x.scalar_type(), [&]<class T>() {
      using R = Real<T>;
      const Search<T> job{points.view<T>(),
                          queries.view<T>(),
                          self,
                          k,
                          radius,
                          cosine,
                          method,
                          keep,
                          gives_up_when_full,
                          reports_all || may_round,
                          may_wait || reports_all || may_round};
      report = select_knn(device, job,
                          Neighbours<R>{to.index, to.width, static_cast<R*>(to.distance), to.starts,
                                        to.query, to.lengths});
    });
    require_value(!(may_round && report.found_far),
                  "x holds integer points, and a neighbour's squared distance is 2^53 or more, "
                  "which cannot be exact: convert x to float64 to accept rounding");
    return report;
  }

  Tensor new_table(ScalarType type) const {
    require_value(k <= kMaxCount, "k is ", k, ", but the limit is ", kMaxCount);
    return allocate(points.x, {queries.x.size(0), k}, type);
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
  const SearchArguments search(device, {x, row_splits, batch, can_be_found}, queries, query_splits,
                               query_batch, can_query, k, cosine, method);
  const Tensor index = search.new_table(ScalarType::Long),
               distance = search.new_table(real_type(search.points.x.scalar_type()));
  search.run(device, {pointer<int64_t>(index), k, distance.data_ptr()});
  return {distance, index};
}

// For benchmarks and tests.
inline constexpr char kSearchStatisticsSchema[] =
    "_search_statistics(Tensor x, Tensor? row_splits, int k, str method) -> (int candidates, str "
    "method)";

template <class Device>
std::tuple<int64_t, std::string> search_statistics_op(Tensor x, OptionalTensor row_splits,
                                                      int64_t k, Text method) {
  const Device device(x);
  SearchArguments search(device, {x, row_splits, {}}, {}, {}, {}, {}, k, false, method);
  search.reports_all = true;
  const Tensor index = search.new_table(ScalarType::Long);
  const SearchReport report = search.run(device, {pointer<int64_t>(index), k});
  return {report.candidates, kMethodNames[static_cast<int>(report.method)]};
}

}  // namespace frontgi::ops
