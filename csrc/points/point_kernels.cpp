#include "points/point_kernels.h"

#define FRONTGI_SIMD_SOURCE "points/points_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_REALS(kPointKernels), kPairUp)
