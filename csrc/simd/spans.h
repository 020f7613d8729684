// Covers a row with vectors that do not overlap, for kernels that sum or number their columns.

template <class R, bool Whole>
struct Span {
  static constexpr int kStep = kLanes<R>;
  int64_t first, count;

  // The lanes past the row's end are zero.
  template <class T>
  FRONTGI_INLINE Vector<R> read(const T* row) const {
    if constexpr (Whole) return load<kStep>(row + first);
#if defined(FRONTGI_AVX512) && defined(__x86_64__)
    if constexpr (std::is_same_v<T, float>)
      return _mm512_maskz_loadu_ps(lanes_within<kStep>(count), row + first);
#elif defined(FRONTGI_AVX2) && defined(__x86_64__)
    if constexpr (std::is_same_v<T, float>)
      return _mm256_maskload_ps(row + first, (__m256i)inside());
#endif
    T padded[kStep] = {};
    std::copy_n(row + first, count, padded);
    return load<kStep>(padded);
  }

  template <class T>
  FRONTGI_INLINE void write(T* row, Vector<R> value) const {
    if constexpr (Whole) return store<kStep>(row + first, value);
#if defined(FRONTGI_AVX512) && defined(__x86_64__)
    if constexpr (std::is_same_v<T, float>)
      return _mm512_mask_storeu_ps(row + first, lanes_within<kStep>(count), value);
#endif
    T padded[kStep];
    store<kStep>(padded, value);
    std::copy_n(padded, count, row + first);
  }

  // Unmasked access, for arrays that are padded to whole vectors.
  FRONTGI_INLINE Vector<R> of(const R* padded) const { return load_raw<kStep>(padded + first); }
  FRONTGI_INLINE void add_to(R* padded, Vector<R> value) const {
    store_raw<kStep>(padded + first, of(padded) + value);
  }

  FRONTGI_INLINE auto inside() const {
    return lane_numbers<Integer<R>, kStep>() < Integer<R>(count);
  }
  FRONTGI_INLINE Vector<R> zero_outside(Vector<R> value) const {
    return Whole ? value : inside() ? value : Vector<R>{};
  }
};

template <class R, class Visitor>
FRONTGI_INLINE void for_each_span(int64_t width, const Visitor& visitor) {
  int64_t first = 0;
  for (; first + kLanes<R> <= width; first += kLanes<R>) visitor(Span<R, true>{first, kLanes<R>});
  if (first < width) visitor(Span<R, false>{first, width - first});
}

// At most a whole vector's worth of numbers, from which each lane of a vector may choose one.
template <class R>
class FewNumbers {
 public:
  FRONTGI_INLINE FewNumbers(const R* numbers, int64_t) : numbers_(numbers) {}

  template <int Lanes>
  FRONTGI_INLINE Vector<R, Lanes> chosen(Vector<Integer<R>> choice) const {
    Vector<R, Lanes> result = {};
    FRONTGI_UNROLL
    for (int lane = 0; lane < Lanes; ++lane) result[lane] = numbers_[choice[lane]];
    return result;
  }

 private:
  const R* numbers_;
};

#if defined(FRONTGI_AVX2) && defined(__x86_64__)
template <>
class FewNumbers<float> {
 public:
  // A masked load waits for every cache line that it covers, so it is no longer than it must be.
  FRONTGI_INLINE FewNumbers(const float* numbers, int64_t count) {
    if (count == 1) {
      all_ = splat<Vector<float>>(*numbers);
#if defined(FRONTGI_AVX512)
    } else if (count <= 4) {
      all_ = _mm512_zextps128_ps512(_mm_maskz_loadu_ps(lanes_within<4>(count), numbers));
    } else if (count <= 8) {
      all_ = _mm512_zextps256_ps512(_mm256_maskz_loadu_ps(lanes_within<8>(count), numbers));
#endif
    } else {
      all_ = Span<float, false>{0, count}.read(numbers);
    }
  }

  template <int Lanes>
  FRONTGI_INLINE Vector<float, Lanes> chosen(Vector<int32_t> choice) const {
#if defined(FRONTGI_AVX512)
    const Vector<float> whole = _mm512_maskz_permutexvar_ps(0xffff, (__m512i)choice, all_);
#else
    const Vector<float> whole = _mm256_permutevar8x32_ps(all_, (__m256i)choice);
#endif
    Vector<float, Lanes> result;
    std::memcpy(&result, &whole, sizeof result);
    return result;
  }

 private:
  Vector<float> all_;
};
#endif
