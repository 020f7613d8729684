#include "simd/conversions.h"

#define FRONTGI_SIMD_SOURCE "simd/conversions_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_FLOATS(kConversions))
