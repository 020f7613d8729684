#include "points/point_kernels.h"

#define FRONTGI_SIMD_SOURCE "points/points_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class R>
const PointKernels<R>& PointKernels<R>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kPointKernels<R>);
}

template struct PointKernels<float>;
template struct PointKernels<double>;

PairUp pair_up_of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, pair_up);
}

}  // namespace frontgi
