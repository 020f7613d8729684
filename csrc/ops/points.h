// The operators on point clouds that are not searches.
#pragma once

#include "ops/select_knn.h"
#include "programs/lattice.h"
#include "programs/point_jobs.h"

namespace frontgi::ops {

// Calls visit.operator()<R>() for a tensor that real_points has made.
template <class Visit>
void dispatch_real(const Tensor& points, const Visit& visit) {
  if (points.scalar_type() == ScalarType::Double) return visit.template operator()<double>();
  visit.template operator()<float>();
}

inline Tensor real_points(const char* name, const Tensor& points) {
  const Tensor checked = features(name, points);
  require_value(checked.size(1) > 0, name, " must have at least one column");
  return readable(checked, real_type(checked.scalar_type()));
}

inline Tensor id_for_each(const char* name, const Tensor& tensor, const Tensor& rows) {
  const Tensor checked = id_vector(name, tensor, rows);
  require(checked.size(0) == rows.size(0), name, " must have shape [", rows.size(0),
          "], but it has ", Shape{checked});
  return checked;
}

inline constexpr char kFarthestPointsSchema[] =
    "farthest_points(Tensor x, Tensor? row_splits, float ratio, Tensor? start, "
    "Tensor? ratios=None) -> Tensor";

template <class Device>
Tensor farthest_points_op(Tensor x, OptionalTensor row_splits, double ratio, OptionalTensor start,
                          OptionalTensor ratios) {
  const Device device(x);
  require_value(ratio > 0 && ratio <= 1, "ratio must be above 0 and at most 1, but it is ", ratio);
  PointArguments clouds{real_points("x", x), row_splits, {}};
  clouds.check(kPointNames, "", clouds.x);
  const int64_t count = row_splits ? row_splits->size(0) - 1 : 1;
  start = factors("start", start, x, count, ScalarType::Double);
  ratios = factors("ratios", ratios, x, count, ScalarType::Float);
  OptionalTensor picks;
  dispatch_real(clouds.x, [&]<class R>() {
    const Sampling<R> job{clouds.view<R>(), static_cast<float>(ratio), pointer<const double>(start),
                          pointer<const float>(ratios)};
    farthest_points(device, job, [&](int64_t count) {
      return pointer<int64_t>(picks = allocate(x, {count}, ScalarType::Long));
    });
  });
  return *picks;
}

inline constexpr char kClaimBallsSchema[] =
    "claim_balls(Tensor x, Tensor? row_splits, Tensor may_claim, float radius) -> Tensor";

template <class Device>
Tensor claim_balls_op(Tensor x, OptionalTensor row_splits, Tensor may_claim, double radius) {
  const Device device(x);
  require_value(radius > 0, "radius must be positive, but it is ", radius);
  PointArguments clouds{real_points("x", x), row_splits, {}, may_claim};
  clouds.check(kPointNames, "may_claim", clouds.x);
  const Tensor owner = allocate(x, {x.size(0)}, ScalarType::Long);
  dispatch_real(clouds.x, [&]<class R>() {
    using Limits = std::numeric_limits<R>;
    const R square = std::clamp<double>(radius * radius, Limits::min(), Limits::max());
    claim_balls(device, Claiming<R>{clouds.view<R>(), square, pointer<int64_t>(owner)});
  });
  return owner;
}

inline constexpr char kRepulsionSchema[] =
    "repulsion(Tensor x, Tensor group, Tensor label, Tensor centres, Tensor centre_group, Tensor "
    "centre_label, Tensor charge) -> (Tensor potential, Tensor gradient)";

template <class Device>
std::tuple<Tensor, Tensor> repulsion_op(Tensor x, Tensor group, Tensor label, Tensor centres,
                                        Tensor centre_group, Tensor centre_label, Tensor charge) {
  const Device device(x);
  x = real_points("x", x);
  const ScalarType type = x.scalar_type();
  centres = features_like("centres", real_points("centres", centres), x, kAny, x.size(1));
  group = id_for_each("group", group, x);
  label = id_for_each("label", label, x);
  centre_group = id_for_each("centre_group", centre_group, centres);
  centre_label = id_for_each("centre_label", centre_label, centres);
  charge = *factors("charge", charge, x, centres.size(0), type);
  const Tensor potential = allocate(x, {x.size(0)}, type),
               gradient = allocate(x, {x.size(0), x.size(1)}, type);
  dispatch_real(x, [&]<class R>() {
    repulsion(device, Repulsion<R>{{matrix<const R>(x), ids(group), ids(label)},
                                   {matrix<const R>(centres), ids(centre_group), ids(centre_label)},
                                   pointer<const R>(charge),
                                   pointer<R>(potential),
                                   matrix<R>(gradient)});
  });
  return {potential, gradient};
}

inline constexpr char kPeriodicEdgesSchema[] =
    "periodic_edges(Tensor pos, Tensor cell, Tensor pbc, Tensor? batch, float radius) -> (Tensor "
    "edge_index, Tensor shifts)";

template <class Device>
std::tuple<Tensor, Tensor> periodic_edges_op(Tensor pos, Tensor cell, Tensor pbc,
                                             OptionalTensor batch, double radius) {
  const Device device(pos);
  require_value(std::isnormal(radius * radius) && radius > 0,
                "r must be positive and finite, but it is ", radius);
  const bool has_wide_shifts = cell.scalar_type() == ScalarType::Double;
  pos = readable(features("pos", pos), ScalarType::Double);
  require_matrix("pos", pos, kAny, 3);
  cell = typed_matrix("cell", readable(features("cell", cell), ScalarType::Double), pos,
                      ScalarType::Double, kAny, 9);
  pbc = typed_matrix("pbc", pbc, pos, ScalarType::Bool, kAny, 3);
  require(cell.size(0) == pbc.size(0) || cell.size(0) == 1 || pbc.size(0) == 1, "cell is for ",
          cell.size(0), " graphs, but pbc is for ", pbc.size(0));
  if (batch) batch = id_for_each("batch", *batch, pos);
  const PeriodicSearch job{matrix<const double>(pos), matrix<const double>(cell),
                           matrix<const bool>(pbc), batch ? ids(*batch) : Ids{}, radius};
  require_value(batch || job.lattice_count() == 1, "cell or pbc is for ", job.lattice_count(),
                " graphs, so batch is needed");

  OptionalTensor edge_index, shifts;
  periodic_edges(device, job, [&](int64_t edges) {
    edge_index = allocate(pos, {2, edges}, ScalarType::Long);
    shifts = allocate(pos, {edges, 3}, has_wide_shifts ? ScalarType::Double : ScalarType::Float);
    return PeriodicEdges{pointer<int64_t>(edge_index), pointer<int64_t>(edge_index) + edges,
                         has_wide_shifts ? nullptr : pointer<float>(shifts),
                         has_wide_shifts ? pointer<double>(shifts) : nullptr};
  });
  return {*edge_index, *shifts};
}

}  // namespace frontgi::ops
