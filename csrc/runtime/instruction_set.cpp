#include "runtime/instruction_set.h"

#include <stdexcept>

#include "runtime/message.h"

namespace frontgi {

const std::vector<InstructionSet>& supported_instruction_sets() {
  static const auto sets = [] {
    std::vector<InstructionSet> found;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
          __builtin_cpu_supports("avx512dq")) {
        // Zen doubles its rate with the bfloat16 dot product. Intel's cores are reported to halve
        // it.
        if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"))
          found.push_back({"avx512_bf16", 64, true});
        found.push_back({"avx512", 64});
      }
      found.push_back({"avx2", 32});
    }
#elif defined(__aarch64__)
    found.push_back({"neon", 16});
#endif
    found.push_back({"baseline", 16});
    return found;
  }();
  return sets;
}

const InstructionSet& instruction_set_named(const std::string& name) {
  std::string names;
  for (const InstructionSet& set : supported_instruction_sets()) {
    if (name.empty() || name == set.name) return set;
    names += message(" ", set.name);
  }
  throw std::invalid_argument(message("FRONTGI_ISA is '", name, "'; this CPU runs:", names));
}

}  // namespace frontgi
