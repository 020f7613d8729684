#include "epilogue/tasks.h"

#define FRONTGI_SIMD_SOURCE "epilogue/epilogue_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const EpilogueKernels<T>& EpilogueKernels<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kEpilogueKernels<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct EpilogueKernels<T>;
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
