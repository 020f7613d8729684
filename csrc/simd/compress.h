// Comparison results as bits, and stores that keep only the chosen lanes.

template <class Mask>
FRONTGI_INLINE uint32_t lane_bits(Mask mask) {
  constexpr bool kNarrow = sizeof(mask[0]) == 4;
#if defined(FRONTGI_AVX512)
  return kNarrow ? _mm512_movepi32_mask((__m512i)mask) : _mm512_movepi64_mask((__m512i)mask);
#elif defined(FRONTGI_AVX2)
  return kNarrow ? _mm256_movemask_ps((__m256)mask) : _mm256_movemask_pd((__m256d)mask);
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kVectorBytes / (kNarrow ? 4 : 8); ++lane)
    bits |= mask[lane] & 1 << lane;
  return bits;
#endif
}

#if defined(FRONTGI_AVX2) && !defined(FRONTGI_AVX512)
// For each choice of eight lanes, the chosen ones first.
struct LanePermutations {
  uint8_t lanes[256][8] = {};

  constexpr LanePermutations() {
    for (int bits = 0; bits < 256; ++bits) {
      for (int lane = 0, kept = 0; lane < 8; ++lane) {
        if (bits >> lane & 1) lanes[bits][kept++] = lane;
      }
    }
  }
};
alignas(kCacheLine) constexpr LanePermutations kChosenFirst;
#endif

// Stores the lanes whose bit is set, in order. A whole vector's room after `to` may be overwritten.
template <int Lanes, class E>
FRONTGI_INLINE void store_chosen(E* to, Vector<E, Lanes> values, uint32_t bits) {
#if defined(FRONTGI_AVX512)
  if constexpr (Lanes == 16)
    return _mm512_storeu_si512(to, _mm512_maskz_compress_epi32(bits, (__m512i)values));
#elif defined(FRONTGI_AVX2)
  if constexpr (Lanes == 8) {
    const __m256i lanes =
        _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)kChosenFirst.lanes[bits]));
    return store_raw<8>(to, (Vector<E, 8>)_mm256_permutevar8x32_epi32((__m256i)values, lanes));
  }
#endif
  FRONTGI_UNROLL
  for (int lane = 0; lane < Lanes; ++lane) {
    *to = values[lane];
    to += bits >> lane & 1;
  }
}

// The bits of the lanes that lie inside the `remaining` elements.
template <int Lanes>
FRONTGI_INLINE uint32_t lanes_within(int64_t remaining) {
  return (1u << (remaining < Lanes ? remaining : Lanes)) - 1;
}

template <int Lanes, class E>
FRONTGI_INLINE E least_lane(Vector<E, Lanes> value) {
  if constexpr (Lanes == 2) {
    return value[0] < value[1] ? value[0] : value[1];
  } else {
    Vector<E, Lanes / 2> halves[2];
    std::memcpy(halves, &value, sizeof value);
    return least_lane<Lanes / 2, E>(halves[0] < halves[1] ? halves[0] : halves[1]);
  }
}
