// What the SIMD vocabulary needs from outside.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#if defined(__x86_64__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"  // g++ 12's own _mm512_undefined_*
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "programs/views.h"
#include "runtime/memory.h"

#define FRONTGI_PRAGMA(text) _Pragma(#text)

#ifdef __clang__
#define FRONTGI_BEGIN_TARGET(features) \
  FRONTGI_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define FRONTGI_END_TARGET FRONTGI_PRAGMA(clang attribute pop)
#else
#define FRONTGI_BEGIN_TARGET(features) \
  FRONTGI_PRAGMA(GCC push_options) FRONTGI_PRAGMA(GCC target(features))
#define FRONTGI_END_TARGET FRONTGI_PRAGMA(GCC pop_options)
#endif

// Register arrays stay in registers only if every loop over them is unrolled and inlined.
#define FRONTGI_UNROLL FRONTGI_PRAGMA(GCC unroll 32)
#define FRONTGI_INLINE [[gnu::always_inline]] inline
