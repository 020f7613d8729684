#include "knn/answers.h"

#define FRONTGI_SIMD_SOURCE "knn/kernels_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_REALS(kSearchKernels))
