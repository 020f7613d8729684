#if defined(__x86_64__)

#include "simd/prelude.h"

#define FRONTGI_AVX2

FRONTGI_BEGIN_TARGET("avx2,fma,f16c,bmi,popcnt")
namespace frontgi::avx2 {

constexpr int kVectorBytes = 32;
constexpr int kVectorRegisters = 16;

#include "simd/all_kernels.h"

}  // namespace frontgi::avx2
FRONTGI_END_TARGET

namespace frontgi {
extern constinit const KernelTable kAvx2Table{"avx2", avx2::kVectorBytes, avx2::kIdKernels,
                                              avx2::kAllKernels};
}

#endif
