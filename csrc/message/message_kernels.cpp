#include "message/message_kernels.h"

#define FRONTGI_SIMD_SOURCE "message/message_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_FLOATS(kMessageKernels))
