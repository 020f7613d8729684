// AVX-512's part of one_instruction_set.h. It stands apart so that the tests can emulate it.

#define FRONTGI_AVX512
FRONTGI_BEGIN_TARGET("avx2,fma,f16c,bmi,popcnt,avx512f,avx512vl,avx512bw,avx512dq")
namespace frontgi::avx512 {
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#include "simd/vocabulary.h"

// Each lane holds two bfloat16. In assembly, so that nothing else needs a wider target.
FRONTGI_INLINE Vector<float> add_pair_products(Vector<float> left, Vector<float> right,
                                               Vector<float> sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
  return sum;
}

#include FRONTGI_SIMD_SOURCE
}  // namespace frontgi::avx512
FRONTGI_END_TARGET
