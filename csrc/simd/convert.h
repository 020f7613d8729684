// Loads that widen the 16-bit float types, and stores that round to nearest even.

template <int Lanes>
FRONTGI_INLINE Vector<uint32_t, Lanes> load_bits(const void* from) {
  // g++ would widen each half of the vector on its own.
#if defined(FRONTGI_AVX2)
  if constexpr (Lanes == 8) {
    return (Vector<uint32_t, 8>)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from));
  }
#endif
  Vector<uint16_t, Lanes> bits = {};
  std::memcpy(&bits, from, Lanes * sizeof bits[0]);
  return __builtin_convertvector(bits, Vector<uint32_t, Lanes>);
}

template <int Lanes>
FRONTGI_INLINE void store_bits(void* to, Vector<uint32_t, Lanes> wide) {
  const auto bits = __builtin_convertvector(wide, Vector<uint16_t, Lanes>);
  std::memcpy(to, &bits, Lanes * sizeof bits[0]);
}

template <int Lanes>
FRONTGI_INLINE Vector<float, Lanes> load_bfloat16(const BFloat16* from) {
  // One masked shuffle both widens and shifts.
#if defined(FRONTGI_AVX512)
  if constexpr (Lanes == 16) {
    const auto to_upper = Vector<uint32_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
                          << 16;
    const __m512i words = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i*)from));
    return (Vector<float>)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, (__m512i)to_upper, words);
  }
#endif
  return (Vector<float, Lanes>)(load_bits<Lanes>(from) << 16);
}

constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kHalfBiasGap = (127 - 15) << 23;

template <int Lanes>
FRONTGI_INLINE Vector<float, Lanes> load_half(const Half* from) {
  using Floats = Vector<float, Lanes>;
  using Bits = Vector<uint32_t, Lanes>;
#if defined(FRONTGI_AVX512)
  if constexpr (Lanes == 16) return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)from));
#endif
#if defined(FRONTGI_AVX2)
  if constexpr (Lanes == 8) return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
#elif defined(FRONTGI_NEON)
  if constexpr (Lanes == 4) return vcvt_f32_f16(vld1_f16((const float16_t*)from));
#endif
  const Bits bits = load_bits<Lanes>(from);
  const auto magnitude = (Vector<int32_t, Lanes>)(bits & 0x7fff);
  const Bits shifted = (Bits)magnitude << 13;
  const Bits subnormal = (Bits)(__builtin_convertvector(magnitude, Floats) * 0x1p-24f);
  const Bits finite = magnitude < 0x400 ? subnormal : shifted + kHalfBiasGap;
  return (Floats)((magnitude < 0x7c00 ? finite : shifted | kFloatInfinity) | (bits & 0x8000) << 16);
}

template <int Lanes>
FRONTGI_INLINE void store_half(Half* to, Vector<float, Lanes> value) {
  using Bits = Vector<uint32_t, Lanes>;
#if defined(FRONTGI_AVX512)
  if constexpr (Lanes == 16) {
    return _mm256_storeu_si256((__m256i*)to, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
#if defined(FRONTGI_AVX2)
  if constexpr (Lanes == 8) {
    return _mm_storeu_si128((__m128i*)to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(FRONTGI_NEON)
  if constexpr (Lanes == 4) return vst1_f16((float16_t*)to, vcvt_f16_f32(value));
#endif
  const Bits magnitude = (Bits)value & 0x7fffffff;
  // Adding 0.5 lines a subnormal's bits up with the float's last ten, and rounds them.
  const Bits subnormal = (Bits)((Vector<float, Lanes>)magnitude + 0.5f) - 0x3f000000;
  const Bits normal = (magnitude - kHalfBiasGap + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const Bits special = magnitude > kFloatInfinity ? splat<Bits>(0x7e00u) : splat<Bits>(0x7c00u);
  const Bits rounded = magnitude < 0x38800000   ? subnormal
                       : magnitude < 0x47800000 ? normal
                                                : special;
  store_bits<Lanes>(to, rounded | ((Bits)value >> 16 & 0x8000));
}

template <int Lanes, class T>
FRONTGI_INLINE Vector<Real<T>, Lanes> load(const T* from) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return load_bfloat16<Lanes>(from);
  } else if constexpr (std::is_same_v<T, Half>) {
    return load_half<Lanes>(from);
  } else {
    return load_raw<Lanes>(from);
  }
}

template <int Lanes, class T>
FRONTGI_INLINE void store(T* to, Vector<Real<T>, Lanes> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    using Bits = Vector<uint32_t, Lanes>;
    const Bits rounded = ((Bits)value + 0x7fff + ((Bits)value >> 16 & 1)) >> 16;
    store_bits<Lanes>(to, value == value ? rounded : splat<Bits>(0x7fc0u));
  } else if constexpr (std::is_same_v<T, Half>) {
    store_half<Lanes>(to, value);
  } else {
    store_raw<Lanes>(to, value);
  }
}

// The last vector is moved back to end with the row, so the two rows must not overlap.
template <class From, class To, int Lanes = kLanes<Real<From>>>
FRONTGI_INLINE void convert_row(const From* from, To* to, int64_t width) {
  if (width < Lanes) {
    if constexpr (Lanes > 1) convert_row<From, To, Lanes / 2>(from, to, width);
    return;
  }
  const int64_t last = width - Lanes;
  for (int64_t column = 0; column < last; column += Lanes)
    store<Lanes>(to + column, load<Lanes>(from + column));
  store<Lanes>(to + last, load<Lanes>(from + last));
}

// Inlined into a GEMM, its constants would take the registers of the sums.
template <class From, class To>
[[gnu::noinline]] void convert(Matrix<const From> from, Matrix<To> to) {
  for (int64_t row = 0; row < from.rows; ++row) convert_row(from[row], to[row], from.width);
}
