// One warp's share of the filter's product: 16 rows, times a strip of 32 points.
//
// The depth advances in steps of four 16-byte words. A sum may take its terms in any order, so a
// lane gives a tensor core whole words of a row as they lie, and the strips are packed to match.
// The outputs are permuted likewise, so that each lane ends with eight adjacent ones.
#pragma once

#include "cuda/runtime/device.h"

namespace frontgi::gpu {

inline constexpr int kStrip = 32, kStepWords = 4, kStepDepth = 4 * kStepWords, kLaneOutputs = 8;

using Word = Packet<float, 4>;

// The values are rounded once, as they are packed.
FRONTGI_INLINE Word rounded(Word word) {
  for (float& value : word.at) value = to_tf32(value);
  return word;
}

// [strip][step][kStrip * kStepWords], padded with zeros.
struct Strips {
  Word* words;
  int64_t steps;

  static int64_t words_for(int64_t outputs, int64_t steps) {
    return round_up(outputs, kStrip) * steps * kStepWords;
  }

  FRONTGI_INLINE Word* at(int64_t strip, int64_t step) const {
    return words + (strip * steps + step) * kStrip * kStepWords;
  }

  // The words that a warp loads with one instruction are adjacent.
  FRONTGI_INLINE void set(int64_t output, int64_t word, Word values) const {
    const int owner = output % kStrip / kLaneOutputs, column = output % kLaneOutputs,
              part = word % kStepWords;
    const int place = kHasTensorCores<float>
                          ? column / 2 * kWarp + (2 * owner + column % 2) * kStepWords + part
                          : (part * kLaneOutputs + column) * 4 + owner;
    at(output / kStrip, word / kStepWords)[place] = values;
  }
};

// Lane 4 * g + t holds rows g and g + 8, and outputs 8 * t to 8 * t + 7.
class Patch {
 public:
  static constexpr int kRows = 16, kLaneRows = kRows / 8;

  float sum[kLaneRows][kLaneOutputs] = {};

  FRONTGI_INLINE static int row_of(int lane_row) { return lane_index() / 4 + 8 * lane_row; }
  FRONTGI_INLINE static int first_output() { return lane_index() % 4 * kLaneOutputs; }

  // `rows` are as many steps long as the strips.
  FRONTGI_INLINE Patch(const Word* rows, const Strips& strips, int64_t strip) {
    const int steps = strips.steps, stride = steps * kStepWords;
    const Word *row = rows + row_of(0) * stride, *columns = strips.at(strip, 0);
    FRONTGI_UNROLL_4
    for (int step = 0; step < steps; ++step, row += kStepWords, columns += kStrip * kStepWords) {
      if constexpr (kHasTensorCores<float>) {
        add_on_tensor_cores(row + lane_index() % 4, 8 * stride, columns + lane_index());
      } else {
        add_by_lanes(row, 8 * stride, columns + lane_index() % 4);
      }
    }
  }

 private:
  using Registers = Packet<uint32_t, 4>;

  template <class T = float>
  FRONTGI_INLINE void add_on_tensor_cores(const Word* row, int apart, const Word* columns) {
    const auto upper = std::bit_cast<Registers>(Word(row[0])),
               lower = std::bit_cast<Registers>(Word(row[apart]));
    FRONTGI_UNROLL
    for (int pair = 0; pair < kLaneOutputs / 2; ++pair) {
      const auto right = std::bit_cast<Registers>(Word(columns[pair * kWarp]));
      FRONTGI_UNROLL
      for (int half = 0; half < 4; half += 2) {
        multiply_16_by_8<T>(
            {upper.at[half], lower.at[half], upper.at[half + 1], lower.at[half + 1]},
            {right.at[half], right.at[half + 1]}, sum[0] + 2 * pair, sum[1] + 2 * pair);
      }
    }
  }

  FRONTGI_INLINE void add_by_lanes(const Word* row, int apart, const Word* columns) {
    FRONTGI_ROLLED
    for (int part = 0; part < kStepWords; ++part) {
      const Word left[] = {row[part], row[part + apart]};
      FRONTGI_UNROLL
      for (int c = 0; c < kLaneOutputs; ++c) {
        const Word right = columns[(part * kLaneOutputs + c) * 4];
        FRONTGI_UNROLL
        for (int term = 0; term < 4 * kLaneRows; ++term)
          sum[term / 4][c] =
              std::fma(left[term / 4].at[term % 4], right.at[term % 4], sum[term / 4][c]);
      }
    }
  }
};

}  // namespace frontgi::gpu
