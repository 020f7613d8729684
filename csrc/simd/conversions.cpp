#include "simd/conversions.h"

#define FRONTGI_SIMD_SOURCE "simd/conversions_simd.h"
#include "simd/each_instruction_set.h"

namespace frontgi {

template <class T>
const Conversions<T>& Conversions<T>::of(const Cpu& cpu) {
  const InstructionSet& set = cpu.instruction_set();
  return FRONTGI_FOR_SET(set, kConversions<T>);
}

#define FRONTGI_INSTANTIATE(T) template struct Conversions<T>;
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
