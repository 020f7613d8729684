// The mask that torch's dropout draws on the CPU, as one bit for each element.
//
// Torch takes two words of MT19937 for each element, and keeps the element if their low 53 bits, as
// a fraction, are below the share that is to be kept.
#pragma once

#include "programs/views.h"

namespace frontgi {

struct MersenneTwister {
  static constexpr int kWords = 624;

  uint32_t words[kWords];
  int used;  // of those, from 1 to kWords
};

// Bit i of a mask is bit i % 8 of byte i / 8. The spare bytes let a kernel read a word at any bit.
inline int64_t mask_bytes(int64_t bits) {
  return ceil_div(bits, 8) + sizeof(uint32_t);
}

// Leaves the generator where torch would.
void draw_mask(const Cpu& cpu, MersenneTwister& generator, double keep, int64_t bits,
               uint8_t* mask);

// Writes 1 or 0 for each bit.
template <class T>
void unpack_mask(const Cpu& cpu, const uint8_t* mask, int64_t bits, T* out);

// Row i of `out` is row rows[i] of `mask`, or zeros if there is no such row.
void gather_mask_rows(const Cpu& cpu, const uint8_t* mask, int64_t mask_rows, int64_t width,
                      Ids rows, int64_t count, uint8_t* out);

}  // namespace frontgi
