#include "update/sparse_tasks.h"

#define FRONTGI_SIMD_SOURCE "update/sparse_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const SparseKernels<T>& SparseKernels<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kSparseKernels<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct SparseKernels<T>;
FRONTGI_FOR_EACH_REAL(FRONTGI_INSTANTIATE)

}  // namespace frontgi
