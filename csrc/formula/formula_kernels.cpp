#include "formula/formula_kernels.h"

#define FRONTGI_SIMD_SOURCE "formula/formula_simd.h"
#include "simd/one_instruction_set.h"

FRONTGI_OFFER(FRONTGI_OF_REALS(kFormulaKernels))
