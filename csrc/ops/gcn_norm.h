#pragma once

#include <tuple>

#include "ops/arguments.h"
#include "programs/graph_jobs.h"

namespace frontgi::ops {

inline constexpr char kGcnNormSchema[] =
    "gcn_norm(Tensor rowptr, Tensor col, Tensor? edge_weight, str loops, float fill, ScalarType "
    "dtype)"
    " -> (Tensor scale, Tensor loop_weight)";

inline Loops parse_loops(const std::string& name) {
  if (name == "keep") return Loops::kKeep;
  if (name == "add") return Loops::kAdd;
  require_value(name == "as_stored", "loops is '", name,
                "'; expected 'as_stored', 'keep' or 'add'");
  return Loops::kAsStored;
}

template <class Device>
std::tuple<Tensor, Tensor> gcn_norm_op(Tensor rowptr, Tensor col, OptionalTensor edge_weight,
                                       Text loop_rule, double fill, ScalarType dtype) {
  const Device device(rowptr);
  CsrArguments graph{rowptr, col};
  graph.check(rowptr);
  const Loops loops = parse_loops(loop_rule);
  require(is_float(dtype), "dtype must be floating point, but it is ", dtype);
  const ScalarType type = real_type(dtype);
  edge_weight = factors("edge_weight", edge_weight, rowptr, graph.edges(), type);

  const Tensor scale = allocate(rowptr, {graph.targets()}, type);
  const Tensor loop_weight =
      allocate(rowptr, {loops == Loops::kAsStored ? 0 : graph.targets()}, type);
  dispatch_float(type, [&]<class T>() {
    using R = Real<T>;
    gcn_norm(device, GcnNorm<R>{graph.view(graph.targets()), pointer<const R>(edge_weight), loops,
                                static_cast<R>(fill), pointer<R>(scale), pointer<R>(loop_weight)});
  });
  return {scale, loop_weight};
}

}  // namespace frontgi::ops
