// Defines the operators and gives them their CPU kernels.

#include "aggregate/aggregate.h"
#include "graph/build_csr.h"
#include "graph/gcn_norm.h"
#include "knn/select_knn.h"
#include "ops/operators.h"
#include "simd/kernel_table.h"
#include "update/update.h"

namespace frontgi::ops {
namespace {

// Asking torch for the count also applies it to OpenMP on a new Python thread.
Cpu calling_thread() {
  return {static_cast<int>(torch::stable::get_num_threads())};
}

struct CpuDevice : Cpu {
  explicit CpuDevice(const Tensor&) : Cpu(calling_thread()) {}
};

// The one in use, then all that this CPU runs.
std::vector<std::string> instruction_sets() {
  std::vector<std::string> names{kernel_table(calling_thread()).name};
  for (const KernelTable* table : supported_kernel_tables()) names.push_back(table->name);
  return names;
}

std::vector<std::string> cache_domains() {
  std::vector<std::string> lists;
  for (const CpuList& domain : calling_thread().domains()) lists.push_back(format_cpu_list(domain));
  return lists;
}

int64_t domain_cache_bytes() {
  return Topology::host().domain_cache_bytes;
}

}  // namespace

STABLE_TORCH_LIBRARY(frontgi, library) {
  for (const Operator& op : operators<CpuDevice>()) library.def(op.schema);
  library.def("_instruction_sets() -> str[]");
  library.def("_cache_domains() -> str[]");
  library.def("_domain_cache_bytes() -> int");
}

STABLE_TORCH_LIBRARY_IMPL(frontgi, CPU, library) {
  for (const Operator& op : operators<CpuDevice>()) library.impl(op.name().c_str(), op.kernel);
}

STABLE_TORCH_LIBRARY_IMPL(frontgi, CompositeExplicitAutograd, library) {
  library.impl("_instruction_sets", TORCH_BOX(&instruction_sets));
  library.impl("_cache_domains", TORCH_BOX(&cache_domains));
  library.impl("_domain_cache_bytes", TORCH_BOX(&domain_cache_bytes));
}

}  // namespace frontgi::ops
