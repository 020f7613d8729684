#include "graph/id_kernels.h"

#define FRONTGI_SIMD_SOURCE "graph/ids_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

const IdKernels& IdKernels::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kIdKernels);
}

}  // namespace frontgi
