// Every operator, written once over a Device: a class made from a tensor, on which the kernels'
// entry points are overloaded.
#pragma once

#include <cstring>

#include "ops/aggregate.h"
#include "ops/aggregate_update.h"
#include "ops/build_csr.h"
#include "ops/difference_sum.h"
#include "ops/edge_dot.h"
#include "ops/gcn_norm.h"
#include "ops/gravnet_reduce.h"
#include "ops/neighbour_edges.h"
#include "ops/select_knn.h"
#include "ops/update.h"
#include "ops/winners.h"

namespace frontgi::ops {

struct Operator {
  const char* schema;
  void (*kernel)(StableIValue*, uint64_t, uint64_t);

  std::string name() const { return {schema, std::strchr(schema, '(')}; }
};

template <class Device>
std::vector<Operator> operators() {
  return {
      {kBuildCsrSchema, TORCH_BOX(&build_csr_op<Device>)},
      {kTransposeCsrSchema, TORCH_BOX(&transpose_csr_op<Device>)},
      {kGcnNormSchema, TORCH_BOX(&gcn_norm_op<Device>)},
      {kAggregateSchema, aggregate_op<Device>},
      {kPickWinnersSchema, TORCH_BOX(&pick_winners_op<Device>)},
      {kRouteSchema, TORCH_BOX(&route_op<Device>)},
      {kEdgeDotSchema, TORCH_BOX(&edge_dot_op<Device>)},
      {kUpdateSchema, TORCH_BOX(&update_op<Device>)},
      {kWeightGradientSchema, TORCH_BOX(&weight_gradient_op<Device>)},
      {kAggregateUpdateSchema, aggregate_update_op<Device>},
      {kSelectKnnSchema, TORCH_BOX(&select_knn_op<Device>)},
      {kNeighbourEdgesSchema, TORCH_BOX(&neighbour_edges_op<Device>)},
      {kNeighbourColSchema, TORCH_BOX(&neighbour_col_op<Device>)},
      {kDifferenceSumSchema, TORCH_BOX(&difference_sum_op<Device>)},
      {kGravNetReduceSchema, TORCH_BOX(&gravnet_reduce_op<Device>)},
      {kSearchStatisticsSchema, TORCH_BOX(&search_statistics_op<Device>)},
  };
}

}  // namespace frontgi::ops
