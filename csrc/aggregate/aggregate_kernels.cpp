#include "aggregate/aggregate_kernels.h"

#define FRONTGI_SIMD_SOURCE "aggregate/aggregate_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_FLOATS(kAggregateKernels))
