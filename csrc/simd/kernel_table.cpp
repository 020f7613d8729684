#include "simd/kernel_table.h"

#include <stdexcept>

#include "runtime/message.h"

namespace frontgi {

extern const KernelTable kBaselineTable, kAvx2Table, kAvx512Table, kAvx512Bf16Table, kNeonTable;

const std::vector<const KernelTable*>& supported_kernel_tables() {
  static const auto tables = [] {
    std::vector<const KernelTable*> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
          __builtin_cpu_supports("avx512dq")) {
        // Zen doubles its rate with the bfloat16 dot product. Intel's cores are reported to halve
        // it.
        if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"))
          found.push_back(&kAvx512Bf16Table);
        found.push_back(&kAvx512Table);
      }
      found.push_back(&kAvx2Table);
    }
#elif defined(__aarch64__)
    found.push_back(&kNeonTable);
#endif
    found.push_back(&kBaselineTable);
    return found;
  }();
  return tables;
}

const KernelTable& kernel_table(const Cpu& cpu) {
  std::string names;
  for (const KernelTable* table : supported_kernel_tables()) {
    if (cpu.switches.isa.empty() || cpu.switches.isa == table->name) return *table;
    names += message(" ", table->name);
  }
  throw std::invalid_argument(
      message("FRONTGI_ISA is '", cpu.switches.isa, "'; this CPU runs:", names));
}

}  // namespace frontgi
