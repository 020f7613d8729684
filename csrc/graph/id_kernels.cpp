#include "graph/id_kernels.h"

#define FRONTGI_SIMD_SOURCE "graph/ids_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(kIdKernels)
