// Reads a mask a vector at a time.

// `value` in each lane whose bit is set, counting from bit `first`, and 0 in the others.
template <class R>
FRONTGI_INLINE Vector<R> where_set(const uint8_t* mask, uint64_t first, R value) {
  uint32_t word;
  std::memcpy(&word, mask + first / 8, sizeof word);
  const Integer<R> bits = word >> first % 8;
  const auto is_set = (bits & 1 << lane_numbers<Integer<R>, kLanes<R>>()) != 0;
  return is_set ? splat<Vector<R>>(value) : Vector<R>{};
}
