// Compiles the file that FRONTGI_SIMD_SOURCE names once for each instruction set, in a namespace of
// the set's name. FRONTGI_FOR_SET(set, name) is then that set's `name`.
//
// Whatever the source needs from outside must be included first, so that no inline function shared
// with baseline code is compiled wide.

#include "simd/prelude.h"

namespace frontgi::baseline {
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#include "simd/vocabulary.h"
#include FRONTGI_SIMD_SOURCE
}  // namespace frontgi::baseline

#if defined(__x86_64__)

#define FRONTGI_FOR_SET(set, ...)                   \
  ((set).vector_bytes == 64   ? avx512::__VA_ARGS__ \
   : (set).vector_bytes == 32 ? avx2::__VA_ARGS__   \
                              : baseline::__VA_ARGS__)

#define FRONTGI_AVX2
FRONTGI_BEGIN_TARGET("avx2,fma,f16c,bmi,popcnt")
namespace frontgi::avx2 {
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#include "simd/vocabulary.h"
#include FRONTGI_SIMD_SOURCE
}  // namespace frontgi::avx2
FRONTGI_END_TARGET

#include "simd/avx512.h"

#elif defined(__aarch64__)

#define FRONTGI_FOR_SET(set, ...) \
  (std::strcmp((set).name, "neon") == 0 ? neon::__VA_ARGS__ : baseline::__VA_ARGS__)

#define FRONTGI_NEON
namespace frontgi::neon {
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#include "simd/vocabulary.h"
#include FRONTGI_SIMD_SOURCE
}  // namespace frontgi::neon

#else

#define FRONTGI_FOR_SET(set, ...) ((void)(set), baseline::__VA_ARGS__)

#endif
