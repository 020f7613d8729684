#include "attention/attention_kernels.h"

#define FRONTGI_SIMD_SOURCE "attention/attention_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_FLOATS(kAttentionKernels))
