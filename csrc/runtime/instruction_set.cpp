#include "runtime/instruction_set.h"

#include <stdexcept>

#include "programs/error_text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace frontgi {
namespace {

#if defined(__x86_64__)

// Not every supported compiler has names for these two.
bool has_f16c() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

bool has_amx_bfloat16() {
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx >> 22 & 1);
}

void add_wide_sets(std::vector<InstructionSet>& found) {
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c() &&
        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("popcnt")))
    return;
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    // Zen doubles its rate with the bfloat16 dot product. Intel's cores are reported to halve it.
    if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"))
      found.push_back({"avx512_bf16", Build::avx512, 64, BFloat16Products::kPairs});
    found.push_back({"avx512", Build::avx512, 64});
    // Without AMX it is never the default, but it can still be tested.
    found.insert(has_amx_bfloat16() ? found.begin() : found.end(),
                 {"avx512_torch", Build::avx512, 64, BFloat16Products::kTorch});
  }
  found.push_back({"avx2", Build::avx2, 32});
}

#elif defined(__aarch64__)

void add_wide_sets(std::vector<InstructionSet>& found) {
  found.push_back({"neon", Build::neon, 16});
}

#else

void add_wide_sets(std::vector<InstructionSet>&) {}

#endif

}  // namespace

const std::vector<InstructionSet>& supported_instruction_sets() {
  static const auto sets = [] {
    std::vector<InstructionSet> found;
    add_wide_sets(found);
    found.push_back({"baseline", Build::baseline, 16});
#ifdef FRONTGI_ONLY_BUILD
    std::erase_if(found, [](const auto& set) { return set.build != Build::FRONTGI_ONLY_BUILD; });
#endif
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
