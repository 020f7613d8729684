// Every operator, written once over a Device: a class made from a tensor, on which the kernels'
// entry points are overloaded.
#pragma once

#include <cstring>
#include <new>

#include "ops/aggregate.h"
#include "ops/aggregate_update.h"
#include "ops/attention.h"
#include "ops/build_csr.h"
#include "ops/difference_sum.h"
#include "ops/edge_dot.h"
#include "ops/epilogue.h"
#include "ops/formula.h"
#include "ops/gcn_norm.h"
#include "ops/gravnet_reduce.h"
#include "ops/neighbour_edges.h"
#include "ops/points.h"
#include "ops/reduce_messages.h"
#include "ops/select_knn.h"
#include "ops/training_epilogue.h"
#include "ops/update.h"
#include "ops/winners.h"

namespace frontgi::ops {

struct Operator {
  const char* schema;
  void (*kernel)(StableIValue*, uint64_t, uint64_t);

  std::string name() const { return {schema, std::strchr(schema, '(')}; }
};

// A container's bad_alloc would reach Python as a MemoryError, which torch never raises.
template <auto Kernel>
void guarded(StableIValue* stack, uint64_t inputs, uint64_t outputs) {
  try {
    Kernel(stack, inputs, outputs);
  } catch (const std::bad_alloc&) {
    throw_out_of_memory("scratch space");
  }
}

#define FRONTGI_BOX(function) guarded<TORCH_BOX(function)>

template <class Device>
std::vector<Operator> operators() {
  return {
      {kBuildCsrSchema, FRONTGI_BOX(&build_csr_op<Device>)},
      {kTransposeCsrSchema, FRONTGI_BOX(&transpose_csr_op<Device>)},
      {kGcnNormSchema, FRONTGI_BOX(&gcn_norm_op<Device>)},
      {kAggregateSchema, guarded<aggregate_op<Device>>},
      {kPickWinnersSchema, FRONTGI_BOX(&pick_winners_op<Device>)},
      {kRouteSchema, FRONTGI_BOX(&route_op<Device>)},
      {kEdgeDotSchema, FRONTGI_BOX(&edge_dot_op<Device>)},
      {kUpdateSchema, FRONTGI_BOX(&update_op<Device>)},
      {kWeightGradientSchema, FRONTGI_BOX(&weight_gradient_op<Device>)},
      {kAggregateUpdateSchema, guarded<aggregate_update_op<Device>>},
      {kEpilogueSchema, FRONTGI_BOX(&epilogue_op<Device>)},
      {kEpilogueBackwardSchema, FRONTGI_BOX(&epilogue_backward_op<Device>)},
      {kTrainingEpilogueSchema, FRONTGI_BOX(&training_epilogue_op<Device>)},
      {kTrainingEpilogueBackwardSchema, FRONTGI_BOX(&training_epilogue_backward_op<Device>)},
      {kEdgeScoresSchema, FRONTGI_BOX(&edge_scores_op<Device>)},
      {kEdgeSoftmaxSchema, FRONTGI_BOX(&edge_softmax_op<Device>)},
      {kEdgeSoftmaxBackwardSchema, FRONTGI_BOX(&edge_softmax_backward_op<Device>)},
      {kHeadSumSchema, FRONTGI_BOX(&head_sum_op<Device>)},
      {kGatedSumSchema, FRONTGI_BOX(&gated_sum_op<Device>)},
      {kGateGradientsSchema, FRONTGI_BOX(&gate_gradients_op<Device>)},
      {kReduceMessagesSchema, FRONTGI_BOX(&reduce_messages_op<Device>)},
      {kReduceMessagesBackwardSchema, FRONTGI_BOX(&reduce_messages_backward_op<Device>)},
      {kFormulaSchema, FRONTGI_BOX(&formula_op<Device>)},
      {kSelectKnnSchema, FRONTGI_BOX(&select_knn_op<Device>)},
      {kNeighbourEdgesSchema, FRONTGI_BOX(&neighbour_edges_op<Device>)},
      {kNeighbourColSchema, FRONTGI_BOX(&neighbour_col_op<Device>)},
      {kDifferenceSumSchema, FRONTGI_BOX(&difference_sum_op<Device>)},
      {kGravNetReduceSchema, FRONTGI_BOX(&gravnet_reduce_op<Device>)},
      {kFarthestPointsSchema, FRONTGI_BOX(&farthest_points_op<Device>)},
      {kClaimBallsSchema, FRONTGI_BOX(&claim_balls_op<Device>)},
      {kRepulsionSchema, FRONTGI_BOX(&repulsion_op<Device>)},
      {kPeriodicEdgesSchema, FRONTGI_BOX(&periodic_edges_op<Device>)},
      {kSearchStatisticsSchema, FRONTGI_BOX(&search_statistics_op<Device>)},
  };
}

}  // namespace frontgi::ops
