#include "attention/attention_kernels.h"

#define FRONTGI_SIMD_SOURCE "attention/attention_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const AttentionKernels<T>& AttentionKernels<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kAttentionKernels<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct AttentionKernels<T>;
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
