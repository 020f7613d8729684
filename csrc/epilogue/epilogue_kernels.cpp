#include "epilogue/tasks.h"

#define FRONTGI_SIMD_SOURCE "epilogue/epilogue_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_FLOATS(kEpilogueKernels))
