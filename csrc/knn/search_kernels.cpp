#include "knn/answers.h"

#define FRONTGI_SIMD_SOURCE "knn/kernels_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const SearchKernels<T>& SearchKernels<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kSearchKernels<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct SearchKernels<T>;
FRONTGI_FOR_EACH_REAL(FRONTGI_INSTANTIATE)

}  // namespace frontgi
