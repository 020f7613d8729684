#include "update/tile_product.h"

#define FRONTGI_SIMD_SOURCE "update/gemm_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_FLOATS(kGemmKernels))
