// The SIMD kernels of dropout's mask.
#pragma once

#include <utility>

#include "dropout/mask.h"
#include "runtime/cpu.h"

namespace frontgi {

// The elements that are drawn at a time. They take whole states, and fill whole words of the mask.
inline constexpr int kRoundBits = 2 * MersenneTwister::kWords;

// An element is kept if its 53 bits are below `limit`. Without a mask, it only moves the generator.
using DrawBits = void (*)(MersenneTwister&, uint64_t limit, int64_t bits, uint8_t* mask);

template <class T>
using UnpackBits = void (*)(const uint8_t* mask, Range bits, T* out);

}  // namespace frontgi
