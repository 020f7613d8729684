// The vector type, on compiler vector extensions. Intrinsics appear only where the extensions have
// no word for an instruction.

// A single lane has an idle one beside it: g++ would keep a vector of one in an integer register.
template <class E, int Lanes>
struct VectorOf {
  static constexpr int kBytes = (Lanes == 1 ? 2 : Lanes) * sizeof(E);
  typedef E Aligned __attribute__((vector_size(kBytes)));
  typedef E Unaligned __attribute__((vector_size(kBytes), aligned(sizeof(E))));
};

template <class E>
constexpr int kLanes = kVectorBytes / sizeof(E);

template <class E, int Lanes = kLanes<E>>
using Vector = typename VectorOf<E, Lanes>::Aligned;

// The integer as wide as R: what comparing vectors of R gives in each lane.
template <class R>
using Integer = std::conditional_t<sizeof(R) == 8, int64_t, int32_t>;

template <int Lanes, class E>
FRONTGI_INLINE Vector<E, Lanes> load_raw(const E* from) {
  if constexpr (Lanes == 1) return Vector<E, 1>{*from};
  return *reinterpret_cast<const typename VectorOf<E, Lanes>::Unaligned*>(from);
}

template <int Lanes, class E>
FRONTGI_INLINE void store_raw(E* to, Vector<E, Lanes> value) {
  if constexpr (Lanes == 1) {
    *to = value[0];
  } else {
    *reinterpret_cast<typename VectorOf<E, Lanes>::Unaligned*>(to) = value;
  }
}

// Hides how a pointer was computed. Otherwise g++ folds its offset into an index for each vector of
// a block, and runs out of registers.
template <class T>
FRONTGI_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Makes a sum exist in a register at this point. In an unrolled loop, g++ would otherwise put off
// every addition to the end, and spill the terms.
template <class V>
FRONTGI_INLINE void finish_here([[maybe_unused]] V& sum) {
#if defined(__x86_64__)
  asm volatile("" : "+v"(sum));
#endif
}

// Subtracting zero, unlike adding it, keeps the sign of -0 and so compiles to nothing.
template <class V, class E>
FRONTGI_INLINE V splat(E value) {
  return value - V{};
}

// The vector 0, 1, 2 and so on.
template <class E, int Lanes>
FRONTGI_INLINE Vector<E, Lanes> lane_numbers() {
  static constexpr E kNumbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_raw<Lanes>(kNumbers);
}

// a * b + c. The build forbids contraction, so this is the only fused operation, and it is fused at
// every vector width or at none: a column's bits do not depend on the block that it falls in.
template <class V>
FRONTGI_INLINE V multiply_add(V a, V b, V c) {
#if defined(FRONTGI_AVX2) || defined(FRONTGI_NEON)
  constexpr bool kFloat = sizeof(a[0]) == 4;
#if defined(FRONTGI_AVX512)
  if constexpr (sizeof(V) == 64 && kFloat) return _mm512_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 64 && !kFloat) return _mm512_fmadd_pd(a, b, c);
#endif
#if defined(FRONTGI_AVX2)
  if constexpr (sizeof(V) == 32 && kFloat) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 32 && !kFloat) return _mm256_fmadd_pd(a, b, c);
  if constexpr (sizeof(V) == 16 && kFloat) return _mm_fmadd_ps(a, b, c);
  if constexpr (sizeof(V) == 16 && !kFloat) return _mm_fmadd_pd(a, b, c);
#else
  if constexpr (sizeof(V) == 16 && kFloat) return vfmaq_f32(c, a, b);
  if constexpr (sizeof(V) == 16 && !kFloat) return vfmaq_f64(c, a, b);
#endif
  for (size_t lane = 0; lane < sizeof(V) / sizeof(a[0]); ++lane) {
    c[lane] = kFloat ? __builtin_fmaf(a[lane], b[lane], c[lane])
                     : __builtin_fma(a[lane], b[lane], c[lane]);
  }
  return c;
#else
  return a * b + c;
#endif
}

template <class V>
FRONTGI_INLINE V square_root(V value) {
#if defined(FRONTGI_AVX2)
  constexpr size_t kParts = sizeof(V) / 32;
  __m256 parts[kParts];
  std::memcpy(parts, &value, sizeof value);
  for (__m256& part : parts)
    part = sizeof(value[0]) == 4 ? _mm256_sqrt_ps(part) : (__m256)_mm256_sqrt_pd((__m256d)part);
  std::memcpy(&value, parts, sizeof value);
#else
  for (size_t lane = 0; lane < sizeof(V) / sizeof(value[0]); ++lane)
    value[lane] = std::sqrt(value[lane]);
#endif
  return value;
}

// NaN passes, as in torch.
template <class V>
FRONTGI_INLINE V relu(V value) {
  return V{} > value ? V{} : value;
}

template <int Lanes, class E>
FRONTGI_INLINE E sum_lanes(Vector<E, Lanes> value) {
  if constexpr (Lanes == 1) {
    return value[0];
  } else if constexpr (Lanes == 2) {
    return value[0] + value[1];
  } else {
    Vector<E, Lanes / 2> halves[2];
    std::memcpy(halves, &value, sizeof value);
    return sum_lanes<Lanes / 2, E>(halves[0] + halves[1]);
  }
}

#ifdef __clang__
#define FRONTGI_SHUFFLE(left, right, ...) __builtin_shufflevector(left, right, __VA_ARGS__)
#else
#define FRONTGI_SHUFFLE(left, right, ...) \
  __builtin_shuffle(left, right, decltype(left < right){__VA_ARGS__})
#endif

template <class Quad>
FRONTGI_INLINE void transpose(Quad (&rows)[4]) {
  const Quad pairs[4] = {
      FRONTGI_SHUFFLE(rows[0], rows[1], 0, 4, 1, 5), FRONTGI_SHUFFLE(rows[2], rows[3], 0, 4, 1, 5),
      FRONTGI_SHUFFLE(rows[0], rows[1], 2, 6, 3, 7), FRONTGI_SHUFFLE(rows[2], rows[3], 2, 6, 3, 7)};
  rows[0] = FRONTGI_SHUFFLE(pairs[0], pairs[1], 0, 1, 4, 5);
  rows[1] = FRONTGI_SHUFFLE(pairs[0], pairs[1], 2, 3, 6, 7);
  rows[2] = FRONTGI_SHUFFLE(pairs[2], pairs[3], 0, 1, 4, 5);
  rows[3] = FRONTGI_SHUFFLE(pairs[2], pairs[3], 2, 3, 6, 7);
}
