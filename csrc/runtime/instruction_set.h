// The instruction sets that the kernels are compiled for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace frontgi {

struct InstructionSet {
  const char* name;
  int64_t vector_bytes;
  bool multiplies_pairs = false;  // of bfloat16, in one instruction
};

// Those that this CPU runs, fastest first.
const std::vector<InstructionSet>& supported_instruction_sets();

// The one of that name, or the fastest if the name is empty.
const InstructionSet& instruction_set_named(const std::string& name);

}  // namespace frontgi
