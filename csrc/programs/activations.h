// The activations and their derivatives, which treat NaN as torch's do.

template <class V, class R>
struct Activator {
  Activation kind;
  R alpha;

  // On which side of a ReLU's kink z is.
  FRONTGI_INLINE auto passes(V z) const { return kind == Activation::kRelu ? !(z <= 0) : z > 0; }

  FRONTGI_INLINE V apply(V z) const {
    switch (kind) {
      case Activation::kNone:
        return z;
      case Activation::kRelu:
        return relu(z);
      case Activation::kLeakyRelu:
        return z > 0 ? z : z * alpha;
      case Activation::kElu:
        return z > 0 ? z : alpha * exponential_less_one(z > 0 ? V{} : z);
      case Activation::kGelu:
        return z * normal_share(z);
      case Activation::kGeluTanh:
        return z * sigmoid(z * (kLinear + kCubic * z * z));
      case Activation::kSilu:
        return z * sigmoid(z);
    }
    __builtin_unreachable();
  }

  template <class Mask>
  FRONTGI_INLINE V pull_past_kink(V grad, Mask passed) const {
    return passed ? grad : kind == Activation::kRelu ? V{} : grad * alpha;
  }

  FRONTGI_INLINE V pull_back(V grad, V z) const {
    switch (kind) {
      case Activation::kNone:
        return grad;
      case Activation::kRelu:
      case Activation::kLeakyRelu:
        return pull_past_kink(grad, passes(z));
      case Activation::kElu:
        return z <= 0 ? grad * alpha * exponential(z > 0 ? V{} : z) : grad;
      case Activation::kGelu:
        return grad * (normal_share(z) + z * kBellHeight * exponential(R(-0.5) * z * z));
      case Activation::kGeluTanh:
        return grad * gated_slope(z, z * (kLinear + kCubic * z * z), kLinear + 3 * kCubic * z * z);
      case Activation::kSilu:
        return grad * gated_slope(z, z, V{} + 1);
    }
    __builtin_unreachable();
  }

 private:
  static constexpr R kBellHeight = 0.3989422804014327;  // 1 / sqrt(2 pi)
  // (1 + tanh u) / 2 is the sigmoid of 2 u, and GELU's u is sqrt(2 / pi) (z + 0.044715 z^3).
  static constexpr R kLinear = 4 * kBellHeight, kCubic = 0.044715 * kLinear;

  // The derivative of z * sigmoid(gate).
  FRONTGI_INLINE static V gated_slope(V z, V gate, V gate_slope) {
    // Subtracting the smaller share from 1 loses none of its digits.
    const V small = sigmoid(gate > 0 ? -gate : gate), open = gate > 0 ? 1 - small : small;
    return open + z * (small * (1 - small)) * gate_slope;
  }
};
