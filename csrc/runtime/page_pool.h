// Large blocks whose pages are used again, since Linux zeroes each new page before it lends it.
//
// An idle block is marked as free, so the system takes its pages back whenever it needs them. Idle
// and live blocks together never exceed the most that have been live at once.
#pragma once

#include <cstdint>

namespace frontgi {

// The C library recycles smaller blocks by itself.
inline constexpr int64_t kLeastPooledBytes = 32 << 20;

// Null if the block is small, if there is no room, or if FRONTGI_REUSE is 0. The contents are
// undefined.
void* take_pages(int64_t bytes);

// Returns a block to the pool, from any thread. The size is the one that was asked for.
void give_back_pages(void* data, int64_t bytes);

void release_idle_pages();

}  // namespace frontgi
