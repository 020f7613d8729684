#include "message/message_kernels.h"

#define FRONTGI_SIMD_SOURCE "message/message_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const MessageKernels<T>& MessageKernels<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kMessageKernels<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct MessageKernels<T>;
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
