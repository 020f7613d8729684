// MT19937 as one long array, in which each word follows from those 624, 623 and 227 places before
// it. That is far enough for any vector.

#include "dropout/bits_simd.h"

using Words = Vector<uint32_t>;
constexpr int kState = MersenneTwister::kWords, kStep = kLanes<uint32_t>;

// Appends `count` words to the state at the start of `words`.
FRONTGI_INLINE void extend(uint32_t* words, int count) {
  for (uint32_t* const end = words + count; words < end; words += kStep) {
    const Words next = load_raw<kStep>(words + 1),
                joined = (load_raw<kStep>(words) & 0x80000000) | (next & 0x7fffffff);
    store_raw<kStep>(words + kState,
                     load_raw<kStep>(words + 397) ^ joined >> 1 ^ (-(next & 1) & 0x9908b0df));
  }
}

template <class Word>
FRONTGI_INLINE Word tempered(Word word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}

template <int... Lane>
FRONTGI_INLINE Words first_of_pairs(const uint32_t* pairs, std::integer_sequence<int, Lane...>) {
  const Words left = load_raw<kStep>(pairs), right = load_raw<kStep>(pairs + kStep);
  return FRONTGI_SHUFFLE(left, right, (2 * Lane)...);
}

// A bit for each of kStep pairs. The first word decides all but one pair in two million.
FRONTGI_INLINE uint32_t kept_among(const uint32_t* pairs, uint64_t limit) {
  const Words first = first_of_pairs(pairs, std::make_integer_sequence<int, kStep>());
  const auto high = (Vector<int32_t>)(tempered(first) & 0x1fffff);
  const int32_t high_limit = limit >> 32;
  uint32_t kept = lane_bits(high < high_limit);
  for (uint32_t ties = lane_bits(high == high_limit); ties; ties &= ties - 1) [[unlikely]] {
    const int lane = std::countr_zero(ties);
    kept |= (tempered(pairs[2 * lane + 1]) < static_cast<uint32_t>(limit)) << lane;
  }
  return kept;
}

inline void draw_bits(MersenneTwister& generator, uint64_t limit, int64_t bits, uint8_t* mask) {
  alignas(kCacheLine) uint32_t words[kState + 2 * kRoundBits];
  std::copy_n(generator.words, kState, words);
  for (; bits > 0; bits -= kRoundBits) {
    const int count = std::min<int64_t>(bits, kRoundBits);
    extend(words, round_up(2 * round_up(count, 32), kState));
    for (int first = 0; mask && first < count; first += 32, mask += sizeof(uint32_t)) {
      uint32_t kept = 0;
      FRONTGI_UNROLL
      for (int bit = 0; bit < 32; bit += kStep)
        kept |= kept_among(words + generator.used + 2 * (first + bit), limit) << bit;
      std::memcpy(mask, &kept, sizeof kept);
    }
    // Torch keeps the whole state in which its last word lies.
    const int end = generator.used + 2 * count, spent = (end - 1) / kState * kState;
    std::memmove(words, words + spent, sizeof generator.words);
    generator.used = end - spent;
  }
  std::copy_n(words, kState, generator.words);
}

template <class T>
void unpack_bits(const uint8_t* mask, Range bits, T* out) {
  for_each_span<Real<T>>(bits.size(), [&](auto span) {
    span.write(out + bits.begin, where_set<Real<T>>(mask, bits.begin + span.first, 1));
  });
}

constexpr DrawBits kDrawBits = draw_bits;
template <class T>
constexpr UnpackBits<T> kUnpackBits = unpack_bits<T>;
