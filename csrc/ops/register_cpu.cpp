// Defines the operators and gives them their CPU kernels.

#include "graph/gcn_norm.h"
#include "graph/validate.h"
#include "ops/bfs.h"
#include "ops/collation.h"
#include "ops/convert_graph.h"
#include "ops/cpu_device.h"
#include "ops/dropout_mask.h"
#include "ops/gpu_schemas.h"
#include "ops/layer_gradients.h"
#include "ops/operators.h"
#include "ops/pagerank.h"
#include "ops/planning.h"
#include "ops/sampling.h"

namespace frontgi::ops {
namespace {

// The instruction set in use, and then all that this CPU runs.
std::vector<std::string> instruction_sets() {
  std::vector<std::string> names{calling_thread().instruction_set().name};
  for (const InstructionSet& set : supported_instruction_sets()) names.push_back(set.name);
  return names;
}

std::vector<std::string> cache_domains() {
  std::vector<std::string> lists;
  for (const CpuList& domain : calling_thread().domains()) lists.push_back(format_cpu_list(domain));
  return lists;
}

Tensor in_huge_pages(Tensor like) {
  return allocate(like, like.sizes().vec(), like.scalar_type());
}

// The operators that no saved program refers to, and that have no CUDA kernel.
std::vector<Operator> private_operators() {
  return {
      {"_instruction_sets() -> str[]", FRONTGI_BOX(&instruction_sets)},
      {"_cache_domains() -> str[]", FRONTGI_BOX(&cache_domains)},
      {"_in_huge_pages(Tensor like) -> Tensor", FRONTGI_BOX(&in_huge_pages)},
      {kDrawMaskSchema, FRONTGI_BOX(&draw_mask_op)},
      {kUnpackMaskSchema, FRONTGI_BOX(&unpack_mask_op)},
      {kGatherMaskRowsSchema, FRONTGI_BOX(&gather_mask_rows_op)},
      {"_this_machine() -> int[]", FRONTGI_BOX(&this_machine_op)},
      {"_cost_terms() -> str[]", FRONTGI_BOX(&cost_terms_op)},
      {"_prices() -> float[]", FRONTGI_BOX(&prices_op)},
      {"_set_prices(Tensor prices) -> ()", FRONTGI_BOX(&set_prices_op)},
      {kPlanLayerSchema, FRONTGI_BOX(&plan_layer_op)},
      {kPlanGcnNormSchema, FRONTGI_BOX(&plan_gcn_norm_op)},
      {kPlanPageRankSchema, FRONTGI_BOX(&plan_pagerank_op)},
      {kPlanBfsSchema, FRONTGI_BOX(&plan_bfs_op)},
      {kLayerGradientsSchema, FRONTGI_BOX(&layer_gradients_op)},
      {"_release_idle_pages() -> ()", FRONTGI_BOX(&release_idle_pages)},
      {kCollateSchema, FRONTGI_BOX(&collate_op)},
      {kSampleNeighboursSchema, FRONTGI_BOX(&sample_neighbours_op)},
      {kGatherRowsSchema, FRONTGI_BOX(&gather_rows_op)},
      {kSampleNegativesSchema, FRONTGI_BOX(&sample_negatives_op)},
      {kBfsSchema, FRONTGI_BOX(&bfs_op)},
      {kPageRankSchema, FRONTGI_BOX(&pagerank_op)},
  };
}

}  // namespace

// Returns what it was before.
extern "C" [[gnu::visibility("default")]] bool frontgi_pool_results(bool pools) {
  return std::exchange(pools_results, pools);
}

STABLE_TORCH_LIBRARY(frontgi, library) {
  for (const Operator& op : operators<CpuDevice>()) library.def(op.schema);
  for (const Operator& op : private_operators()) library.def(op.schema);
  for (const char* schema : kGpuSchemas) library.def(schema);
}

STABLE_TORCH_LIBRARY_IMPL(frontgi, CPU, library) {
  for (const Operator& op : operators<CpuDevice>()) library.impl(op.name().c_str(), op.kernel);
  library.impl("_convert_graph", FRONTGI_BOX(&cpu_convert_graph_op));
}

// The same kernels again, with nothing of Python's in front of them, for captured programs.
STABLE_TORCH_LIBRARY(frontgi_direct, library) {
  for (const Operator& op : operators<CpuDevice>()) library.def(op.schema);
}

STABLE_TORCH_LIBRARY_IMPL(frontgi_direct, CPU, library) {
  for (const Operator& op : operators<CpuDevice>()) library.impl(op.name().c_str(), op.kernel);
}

STABLE_TORCH_LIBRARY_IMPL(frontgi, CompositeExplicitAutograd, library) {
  for (const Operator& op : private_operators()) library.impl(op.name().c_str(), op.kernel);
}

}  // namespace frontgi::ops
