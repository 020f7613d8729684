#include "dropout/mask_kernels.h"

#define FRONTGI_SIMD_SOURCE "dropout/mask_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(kDrawBits, FRONTGI_OF_FLOATS(kUnpackBits))
