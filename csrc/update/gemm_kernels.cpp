#include "update/tile_product.h"

#define FRONTGI_SIMD_SOURCE "update/gemm_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const GemmKernels<T>& GemmKernels<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
#ifdef FRONTGI_AVX512
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (set.multiplies_pairs) return avx512::kPairGemmKernels;
  }
#endif
  return FRONTGI_FOR_SET(set, kGemmKernels<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct GemmKernels<T>;
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
