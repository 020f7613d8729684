// The exponential of numbers that are not positive, and what is made from it. Floats are within a
// few roundings of the truth. Doubles serve as the reference, and so take the C library's.

template <class V, class Function>
FRONTGI_INLINE V each_lane(V x, const Function& function) {
  for (size_t lane = 0; lane < sizeof x / sizeof x[0]; ++lane) x[lane] = function(x[lane]);
  return x;
}

// Coefficients from the highest power down.
template <class V, class... Rest>
FRONTGI_INLINE V polynomial(V x, float highest, Rest... rest) {
  V sum = splat<V>(highest);
  ((sum = multiply_add(sum, x, splat<V>(rest))), ...);
  return sum;
}

// e^x = power * (1 + excess), where the power is one of two and |excess| < 0.42.
template <class V>
struct SplitExponential {
  V power, excess;

  FRONTGI_INLINE explicit SplitExponential(V x) {
    // At -88 the exponent's field reaches zero, and so does the power.
    x = x < -88.f ? splat<V>(-88.f) : x;
    // Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the lowest bits.
    const V shifted = multiply_add(x, splat<V>(1.44269504f), splat<V>(0x1.8p23f));
    const V whole = shifted - 0x1.8p23f;
    power = (V)(((Vector<uint32_t, sizeof(V) / 4>)shifted + 127) << 23);
    // The logarithm of two in two parts, the first so short that its product is exact.
    const V rest = multiply_add(whole, splat<V>(2.12194440e-4f),
                                multiply_add(whole, splat<V>(-0.693359375f), x));
    const V series = polynomial(rest, 1 / 5040.f, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f);
    excess = multiply_add(series, rest * rest, rest);
  }
};

template <class V>
FRONTGI_INLINE V exponential(V x) {
  if constexpr (sizeof x[0] == sizeof(double)) {
    return each_lane(x, [](double lane) { return std::exp(lane); });
  } else {
    const SplitExponential<V> split(x);
    return multiply_add(split.power, split.excess, split.power);
  }
}

template <class V>
FRONTGI_INLINE V exponential_less_one(V x) {
  if constexpr (sizeof x[0] == sizeof(double)) {
    return each_lane(x, [](double lane) { return std::expm1(lane); });
  } else {
    const SplitExponential<V> split(x);
    return multiply_add(split.power, split.excess, split.power - 1);
  }
}

// These two take any number.

template <class V>
FRONTGI_INLINE V sigmoid(V x) {
  const V small = exponential(x > 0 ? -x : x);
  return (x > 0 ? V{} + 1 : small) / (1 + small);
}

// The normal distribution's share below x. The polynomial is a minimax fit of the tail over the
// bell, with a relative error of 1.3e-7.
template <class V>
FRONTGI_INLINE V normal_share(V x) {
  if constexpr (sizeof x[0] == sizeof(double)) {
    return each_lane(x, [](double lane) { return std::erfc(-lane * std::sqrt(0.5)) / 2; });
  } else {
    const V t = 1 / (1 + 0.3f * (x > 0 ? x : -x));
    const V tail = exponential(-0.5f * x * x) * t *
                   polynomial(t, 0.0360364779f, -0.158714585f, 0.208966637f, -0.0560980602f,
                              0.129844702f, 0.0995226406f, 0.120816964f, 0.119625161f);
    return x > 0 ? 1 - tail : tail;
  }
}

// The halves of a large number stay within the range of the exponent's field.
template <class V>
FRONTGI_INLINE V any_exponential(V x) {
  if constexpr (sizeof x[0] == sizeof(double)) {
    return exponential(x);
  } else {
    const auto is_large = (x > 80) | (x < -80);
    const V root = exponential(is_large ? (x > 160 ? V{} + 80 : 0.5f * x) : x);
    return is_large ? root * root : root;
  }
}

// For x from 0 to 1, by the series of 2 atanh(x / (2 + x)).
template <class V>
FRONTGI_INLINE V log_of_one_plus(V x) {
  if constexpr (sizeof x[0] == sizeof(double)) {
    return each_lane(x, [](double lane) { return std::log1p(lane); });
  } else {
    const V s = x / (2 + x);
    return s * polynomial(s * s, 2 / 13.f, 2 / 11.f, 2 / 9.f, 2 / 7.f, 2 / 5.f, 2 / 3.f, 2.f);
  }
}
