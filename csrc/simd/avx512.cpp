#if defined(__x86_64__)

#include "simd/prelude.h"

#define FRONTGI_AVX2
#define FRONTGI_AVX512

FRONTGI_BEGIN_TARGET("avx2,fma,f16c,bmi,popcnt,avx512f,avx512vl,avx512bw,avx512dq")
namespace frontgi::avx512 {

constexpr int kVectorBytes = 64;
constexpr int kVectorRegisters = 32;

#include "simd/all_kernels.h"

// In assembly, so that the rest of this file needs no wider a target.
struct PairProducts {
  FRONTGI_INLINE static Vector<float> add(Vector<float> left, Vector<float> right,
                                          Vector<float> sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
  }
};

constexpr auto kPairKernels = with_pair_products<PairProducts>();

}  // namespace frontgi::avx512
FRONTGI_END_TARGET

namespace frontgi {
extern constinit const KernelTable kAvx512Table{"avx512", avx512::kVectorBytes, avx512::kIdKernels,
                                                avx512::kAllKernels};
extern constinit const KernelTable kAvx512Bf16Table{"avx512_bf16", avx512::kVectorBytes,
                                                    avx512::kIdKernels, avx512::kPairKernels};
}  // namespace frontgi

#endif
