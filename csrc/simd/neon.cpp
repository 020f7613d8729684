#if defined(__aarch64__)

#include "simd/prelude.h"

#define FRONTGI_NEON

namespace frontgi::neon {

constexpr int kVectorBytes = 16;
constexpr int kVectorRegisters = 32;

#include "simd/all_kernels.h"

}  // namespace frontgi::neon

namespace frontgi {
extern constinit const KernelTable kNeonTable{"neon", neon::kVectorBytes, neon::kIdKernels,
                                              neon::kAllKernels};
}

#endif
