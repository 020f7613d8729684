// Compiles the file that FRONTGI_SIMD_SOURCE names for one instruction set, in a namespace of the
// set's name. The build passes each *_kernels.cpp through here once for each set, which it chooses
// by defining FRONTGI_FOR_AVX2 or the like.
//
// Whatever the source needs from outside must be included first, so that no inline function shared
// with baseline code is compiled wide.

#include "runtime/instruction_set.h"
#include "simd/prelude.h"

#if defined(FRONTGI_FOR_AVX512)

#define FRONTGI_SET avx512
#define FRONTGI_AVX2
#include "simd/avx512.h"

#elif defined(FRONTGI_FOR_AVX2)

#define FRONTGI_SET avx2
#define FRONTGI_AVX2
FRONTGI_BEGIN_TARGET("avx2,fma,f16c,bmi,popcnt")
namespace frontgi::avx2 {
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#include "simd/vocabulary.h"
#include FRONTGI_SIMD_SOURCE
}  // namespace frontgi::avx2
FRONTGI_END_TARGET

#elif defined(FRONTGI_FOR_NEON)

#define FRONTGI_SET neon
#define FRONTGI_NEON
namespace frontgi::neon {
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#include "simd/vocabulary.h"
#include FRONTGI_SIMD_SOURCE
}  // namespace frontgi::neon

#else

#define FRONTGI_SET baseline
namespace frontgi::baseline {
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#include "simd/vocabulary.h"
#include FRONTGI_SIMD_SOURCE
}  // namespace frontgi::baseline

#endif

// Makes these tables the ones that Cpu::kernels gives for this set, once the library is loaded.
#define FRONTGI_OFFER(...)                                             \
  namespace frontgi::FRONTGI_SET {                                     \
  static const bool kOffered = offer(Build::FRONTGI_SET, __VA_ARGS__); \
  }

#define FRONTGI_OF_REALS(table) table<float>, table<double>
#define FRONTGI_OF_FLOATS(table) FRONTGI_OF_REALS(table), table<BFloat16>, table<Half>
