// What a formula does to single elements. It is included after activations.h.

template <Activation Kind, class V, class R, class Loop>
FRONTGI_INLINE void with_activation(const Instruction<R>& step, const Loop& loop) {
  if (Activation(step.offset) != Kind) {
    if constexpr (Kind != Activation::kSilu)
      with_activation<static_cast<Activation>(static_cast<int>(Kind) + 1), V>(step, loop);
    return;
  }
  const R alpha = step.alpha;
  if (step.op == Op::kActivate)
    return loop([=](V z, V) { return Activator<V, R>{Kind, alpha}.apply(z); });
  loop([=](V grad, V z) { return Activator<V, R>{Kind, alpha}.pull_back(grad, z); });
}

// Calls loop(function) with the instruction's function of two values, so that each loop is compiled
// without a branch. A function of one value ignores the second. Each has a capture, or g++ would
// also compile it for the baseline instruction set.
template <class V, class R, class Loop>
FRONTGI_INLINE void with_function(const Instruction<R>& step, const Loop& loop) {
  const R alpha = step.alpha, beta = step.beta;
  switch (step.op) {
    case Op::kAdd:
      return loop([&](V a, V b) { return a + b; });
    case Op::kSubtract:
      return loop([&](V a, V b) { return a - b; });
    case Op::kMultiply:
      return loop([&](V a, V b) { return a * b; });
    case Op::kDivide:
      return loop([&](V a, V b) { return a / b; });
    case Op::kEqual:
      return loop([&](V a, V b) { return a == b ? V{} + 1 : V{}; });
    case Op::kSigmoidSlope:
      return loop([&](V grad, V y) { return grad * (1 - y) * y; });
    case Op::kAffine:
      return loop([=](V a, V) { return a * alpha + beta; });
    case Op::kExp:
      return loop([&](V a, V) { return any_exponential(a); });
    case Op::kSigmoid:
      return loop([&](V a, V) { return sigmoid(a); });
    case Op::kTanh:
      return loop([&](V a, V) {
        const V excess = exponential_less_one(a > 0 ? -2 * a : 2 * a);
        return (a > 0 ? -excess : excess) / (excess + 2);
      });
    case Op::kSoftplus:
      return loop([&](V a, V) { return relu(a) + log_of_one_plus(exponential(a > 0 ? -a : a)); });
    case Op::kSqrt:
      return loop([&](V a, V) { return square_root(a); });
    case Op::kReciprocal:
      return loop([&](V a, V) { return 1 / a; });
    default:
      return with_activation<Activation::kRelu, V>(step, loop);
  }
}

// The greatest of some values times `sign`, and how many equal it. NaN wins, and has no ties.
template <class V>
struct Extreme {
  V value, ties;

  template <class R>
  FRONTGI_INLINE void merge(Extreme later, R sign) {
    const auto is_empty = (ties == 0) & (value == value);
    const auto is_nan = later.value != later.value;
    const auto wins = is_empty | is_nan | (later.value * sign > value * sign);
    ties = is_nan ? V{} : wins ? later.ties : later.value == value ? ties + later.ties : ties;
    value = wins ? later.value : value;
  }
};
