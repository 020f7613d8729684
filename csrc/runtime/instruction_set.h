// The instruction sets that the kernels are compiled for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace frontgi {

// Each is also the name of the namespace that holds that build of the kernels.
enum class Build { baseline, avx2, avx512, neon };

// What multiplies bfloat16 matrices.
enum class BFloat16Products {
  kWidened,  // the float32 kernel
  kPairs,    // a kernel whose instruction takes two inputs at once
  kTorch,    // torch's own, which has AMX
};

struct InstructionSet {
  const char* name;
  Build build;
  int64_t vector_bytes;
  BFloat16Products products = BFloat16Products::kWidened;
};

// Those that this CPU runs, fastest first.
const std::vector<InstructionSet>& supported_instruction_sets();

// The one of that name, or the fastest if the name is empty.
const InstructionSet& instruction_set_named(const std::string& name);

// A family's table of kernels, by Build.
template <class Table>
inline const Table* built_tables[4] = {};

template <class... Tables>
bool offer(Build build, const Tables&... tables) {
  ((built_tables<Tables>[static_cast<int>(build)] = &tables), ...);
  return true;
}

}  // namespace frontgi
