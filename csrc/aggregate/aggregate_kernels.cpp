#include "aggregate/aggregate_kernels.h"

#define FRONTGI_SIMD_SOURCE "aggregate/aggregate_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const AggregateKernels<T>& AggregateKernels<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kAggregateKernels<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct AggregateKernels<T>;
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
