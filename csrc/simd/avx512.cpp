#if defined(__x86_64__)

#include "simd/prelude.h"

#define FRONTGI_AVX2
#define FRONTGI_AVX512

FRONTGI_BEGIN_TARGET("avx2,fma,f16c,bmi,popcnt,avx512f,avx512vl,avx512bw,avx512dq")
namespace frontgi::avx512 {

constexpr int kVectorBytes = 64;
constexpr int kVectorRegisters = 32;

#include "simd/all_kernels.h"

}  // namespace frontgi::avx512
FRONTGI_END_TARGET

namespace frontgi {
extern constinit const KernelTable kAvx512Table{"avx512", avx512::kVectorBytes,
                                                avx512::kAllKernels};
}

#endif
