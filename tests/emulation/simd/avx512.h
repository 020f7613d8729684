// The AVX-512 kernels for a CPU that has only AVX2. The compiler splits the 64-byte vectors, and
// each intrinsic becomes the loop that defines it. Build it with -mavx2 -mfma -mf16c, in place of
// the real file.

#include <array>
#include <bit>

#define FRONTGI_AVX512
#undef __x86_64__  // no register holds a vector

// Unrolled, the split vectors take very long to compile.
#undef FRONTGI_UNROLL
#define FRONTGI_UNROLL

namespace frontgi::avx512 {

constexpr int kVectorBytes = 64, kVectorRegisters = 32;

template <class E>
using Sixteen = std::array<E, 16>;

// The vector whose lanes are lane(0), lane(1) and so on.
template <class V, class Lane>
[[gnu::noinline]] V by_lanes(const Lane& lane) {
  std::array<decltype(lane(0)), sizeof(V) / sizeof(lane(0))> values;
  for (size_t index = 0; index < values.size(); ++index) values[index] = lane(index);
  return std::bit_cast<V>(values);
}

template <class V>
V fused(V a, V b, V c) {
  return by_lanes<V>([&](int lane) { return std::fma(a[lane], b[lane], c[lane]); });
}

inline __m512i pad_words(__m256i words) {
  return std::bit_cast<__m512i>(std::array{words, __m256i{}});
}

inline __m512i shuffle_words(uint32_t kept, __m512i places, __m512i words) {
  using Words = std::array<uint16_t, 32>;
  return by_lanes<__m512i>([&](int i) -> uint16_t {
    return kept >> i & 1 ? std::bit_cast<Words>(words)[std::bit_cast<Words>(places)[i] % 32] : 0;
  });
}

inline __m512 widen_halves(__m256i words) {
  return by_lanes<__m512>(
      [&](int i) { return _cvtsh_ss(std::bit_cast<Sixteen<uint16_t>>(words)[i]); });
}

inline __m256i narrow_to_halves(__m512 values, int) {
  return by_lanes<__m256i>([&](int i) -> uint16_t { return _cvtss_sh(values[i], 0); });
}

template <class E>
uint32_t sign_bits(__m512i mask) {
  uint32_t bits = 0, lane = 0;
  for (const E value : std::bit_cast<std::array<E, 64 / sizeof(E)>>(mask))
    bits |= (value < 0) << lane++;
  return bits;
}

inline __m512i compress(uint32_t bits, __m512i values) {
  Sixteen<int32_t> kept = {};
  for (int count = 0; bits & 0xffff; bits &= bits - 1)
    kept[count++] = std::bit_cast<Sixteen<int32_t>>(values)[std::countr_zero(bits)];
  return std::bit_cast<__m512i>(kept);
}

inline void store_all(void* to, __m512i values) {
  std::memcpy(to, &values, sizeof values);
}

#undef _mm512_cvtps_ph
#define _mm512_fmadd_ps fused
#define _mm512_fmadd_pd fused
#define _mm512_castsi256_si512 pad_words
#define _mm512_maskz_permutexvar_epi16 shuffle_words
#define _mm512_cvtph_ps widen_halves
#define _mm512_cvtps_ph narrow_to_halves
#define _mm512_movepi32_mask sign_bits<int32_t>
#define _mm512_movepi64_mask sign_bits<int64_t>
#define _mm512_maskz_compress_epi32 compress
#define _mm512_storeu_si512 store_all

#include "simd/vocabulary.h"

// vdpbf16ps adds the upper halves' product, then the lower halves'.
inline Vector<float> add_pair_products(Vector<float> left, Vector<float> right, Vector<float> sum) {
  using Bits = Vector<uint32_t>;
  sum = fused((Vector<float>)((Bits)left & 0xffff0000), (Vector<float>)((Bits)right & 0xffff0000),
              sum);
  return fused((Vector<float>)((Bits)left << 16), (Vector<float>)((Bits)right << 16), sum);
}

#include FRONTGI_SIMD_SOURCE

}  // namespace frontgi::avx512
