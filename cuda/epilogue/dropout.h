// Which elements dropout keeps. Each draw is a function of its element's place, so no mask is
// stored and backward draws it again.
#pragma once

#include "cuda/runtime/device.h"
#include "programs/epilogue_jobs.h"

namespace frontgi::gpu {

#include "programs/dropout_hash.h"

// Philox4x32-10, of Salmon and others, with the stream in the counter's upper half as in cuRAND.
FRONTGI_INLINE Packet<uint32_t, 4> philox(uint64_t seed, uint32_t stream, uint64_t counter) {
  uint32_t a = counter, b = counter >> 32, c = stream, d = 0, low = seed, high = seed >> 32;
  FRONTGI_UNROLL
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9, high += 0xbb67ae85) {
    const uint64_t first = a * uint64_t{0xd2511f53}, second = c * uint64_t{0xcd9e8d57};
    a = second >> 32 ^ b ^ low, b = second;
    c = first >> 32 ^ d ^ high, d = first;
  }
  return {a, b, c, d};
}

template <class R>
struct Dropout {
  R scale = 1;  // of what is kept
  float kept_share = 1;
  uint32_t threshold = 0, width = 0;
  const uint64_t* seed = nullptr;
  TorchDraws torchs = {};

  template <class T>
  static Dropout of(const Epilogue<T>& job, int64_t width) {
    if (job.p == 0) return {};
    return {R(kept_scale(job.p)), float(1 - job.p), drop_threshold(job.p),
            uint32_t(width),      job.seed,         job.torchs};
  }

  FRONTGI_INLINE bool drops() const { return seed || torchs.threads; }

  // A bit for each of the elements from `column`, which is a multiple of Columns.
  template <int Columns>
  FRONTGI_INLINE uint32_t kept(uint32_t row, uint32_t column) const {
    if (!drops()) return ~0u;
    uint32_t bits = 0;
    if (seed) {
      const uint64_t key = row_key(*seed, row);
      FRONTGI_UNROLL
      for (int c = 0; c < Columns; ++c) bits |= (hashed(column + c, key) >= threshold) << c;
      return bits;
    }
    const uint32_t element = row * width + column, quad = element / 4,
                   run = quad >> torchs.quad_bits, turn = run / torchs.threads;
    const auto draws = philox(torchs.seed, run - turn * torchs.threads,
                              torchs.offset / 4 + quad - ((run - turn) << torchs.quad_bits));
    FRONTGI_UNROLL
    for (int c = 0; c < 4; ++c) bits |= (draws.at[c] * 0x1p-32f + 0x1p-33f < kept_share) << c;
    return Columns == 4 ? bits : bits >> element % 4;
  }

  // As in torch, a dropped NaN stays NaN.
  FRONTGI_INLINE R factor(uint32_t kept, int c) const { return kept >> c & 1 ? scale : 0; }
};

}  // namespace frontgi::gpu
