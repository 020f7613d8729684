#include "update/sparse_tasks.h"

#define FRONTGI_SIMD_SOURCE "update/sparse_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_REALS(kSparseKernels))
