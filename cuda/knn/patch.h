// One warp's share of a matrix product: some rows in shared memory, times a strip of 32 outputs.
//
// The depth advances in steps of four 16-byte words. A sum may take its terms in any order, so a
// lane gives a tensor core whole words of a row as they lie, and the weights are packed to match.
// The outputs are permuted likewise, so that each lane ends with eight adjacent ones.
#pragma once

#include "cuda/runtime/device.h"

namespace frontgi::gpu {

inline constexpr int kStrip = 32, kStepWords = 4, kLaneOutputs = 8;

template <class T>
using Word = Packet<T, kFullPacket<T>>;

template <class T>
inline constexpr int kStepDepth = kStepWords * kFullPacket<T>;

template <class T>
FRONTGI_HOST_DEVICE constexpr int64_t steps_of(int64_t depth) {
  return ceil_div(depth, kStepDepth<T>);
}

// [strip][step][kStrip * kStepWords], padded with zeros.
template <class T>
struct Strips {
  Word<T>* words;
  int64_t steps;
  bool allows_tf32;

  static int64_t words_for(int64_t outputs, int64_t steps) {
    return round_up(outputs, kStrip) * steps * kStepWords;
  }

  FRONTGI_INLINE bool on_tensor_cores() const {
    return kHasTensorCores<T> && (sizeof(T) == 2 || allows_tf32);
  }

  FRONTGI_INLINE Word<T>* at(int64_t strip, int64_t step) const {
    return words + (strip * steps + step) * kStrip * kStepWords;
  }

  // The words that a warp loads with one instruction are adjacent.
  FRONTGI_INLINE void set(int64_t output, int64_t word, Word<T> values) const {
    const int owner = output % kStrip / kLaneOutputs, column = output % kLaneOutputs,
              part = word % kStepWords;
    if constexpr (std::is_same_v<T, float>) {
      if (on_tensor_cores()) {
        for (float& value : values.at) value = to_tf32(value);
      }
    }
    at(output / kStrip,
       word / kStepWords)[on_tensor_cores()
                              ? column / 2 * kWarp + (2 * owner + column % 2) * kStepWords + part
                              : (part * kLaneOutputs + column) * 4 + owner] = values;
  }
};

// Rows in shared memory, padded with zeros to whole steps.
template <class T>
struct Tile {
  T* data;
  int stride;

  // An odd number of steps puts adjacent rows in different banks.
  FRONTGI_HOST_DEVICE static constexpr int stride_for(int steps) {
    return (steps | 1) * kStepDepth<T>;
  }

  FRONTGI_INLINE Matrix<T> view(int rows, int width) const { return {data, rows, width, stride}; }
  FRONTGI_INLINE Tile from(int row, int step) const {
    return {data + row * stride + step * kStepDepth<T>, stride};
  }

  // By a whole block. What `source` lacks of these rows and steps becomes zero.
  FRONTGI_INLINE void fill(int rows, int steps, Matrix<const T> source, bool in_words) const {
    constexpr int kCount = kFullPacket<T>;
    const int words = steps * kStepWords;
    for (int item = threadIdx.x; item < rows * words; item += blockDim.x) {
      const int row = item / words, column = item % words * kCount;
      Word<T> word = {};
      if (row < source.rows && column < source.width) {
        if (in_words) {
          word = load_packet<kCount>(source[row] + column);
        } else {
          FRONTGI_UNROLL
          for (int c = 0; c < kCount; ++c) {
            if (column + c < source.width) word.at[c] = source[row][column + c];
          }
        }
      }
      *reinterpret_cast<Word<T>*>(data + row * stride + column) = word;
    }
  }
};

// Lane 4 * g + t holds rows g, g + 8, g + 16 and so on, and outputs 8 * t to 8 * t + 7.
template <class T, int Rows>
class Patch {
 public:
  using R = Real<T>;
  static constexpr int kLaneRows = Rows / 8;

  R sum[kLaneRows][kLaneOutputs] = {};

  FRONTGI_INLINE static int row_of(int lane_row) { return lane_index() / 4 + 8 * lane_row; }
  FRONTGI_INLINE static int first_output() { return lane_index() % 4 * kLaneOutputs; }

  // Adds `steps` steps of `rows`, times those of a strip from `first_step` on.
  FRONTGI_INLINE void add(Tile<T> rows, const Strips<T>& strips, int64_t strip, int64_t first_step,
                          int steps) {
    const Word<T>* weights = strips.at(strip, first_step);
    const T* input = rows.data + row_of(0) * rows.stride;
    FRONTGI_ROLLED
    for (int step = 0; step < steps; ++step) {
      if (strips.on_tensor_cores()) {
        if constexpr (kHasTensorCores<T>) add_on_tensor_cores(input, 8 * rows.stride, weights);
      } else {
        add_by_lanes(input, 8 * rows.stride, weights);
      }
      input += kStepDepth<T>;
      weights += kStrip * kStepWords;
    }
  }

  // Adds the bias, activates, and writes the rows and outputs that `out` has.
  FRONTGI_INLINE void write(const R* bias, bool rectify, Matrix<T> out, int strip) const {
    const int column = strip * kStrip + first_output(), rows = lesser<int64_t>(out.rows, Rows);
    const int outputs = static_cast<int>(out.width) - column;
    const bool in_words = outputs >= kLaneOutputs && out.stride % kFullPacket<T> == 0;
    FRONTGI_UNROLL
    for (int first = 0; first < kLaneOutputs; first += kFullPacket<T>) {
      R offset[kFullPacket<T>];
      FRONTGI_UNROLL
      for (int c = 0; c < kFullPacket<T>; ++c)
        offset[c] = bias && first + c < outputs ? bias[column + first + c] : 0;
      T* to = out[row_of(0)] + column + first;
      FRONTGI_UNROLL
      for (int row = 0; row < kLaneRows; ++row, to += 8 * out.stride) {
        if (row_of(row) >= rows) break;
        Word<T> word;
        FRONTGI_UNROLL
        for (int c = 0; c < kFullPacket<T>; ++c) {
          const R value = sum[row][first + c] + offset[c];
          word.at[c] = narrow<T>(rectify ? relu(value) : value);
        }
        if (in_words) {
          *reinterpret_cast<Word<T>*>(to) = word;
        } else {
          FRONTGI_UNROLL
          for (int c = 0; c < kFullPacket<T>; ++c) {
            if (first + c < outputs) to[c] = word.at[c];
          }
        }
      }
    }
  }

 private:
  using Registers = Packet<uint32_t, 4>;

  FRONTGI_INLINE void add_on_tensor_cores(const T* input, int stride, const Word<T>* weights) {
    const auto read_row = [&](int row) {
      Word<T> word =
          load_packet<kFullPacket<T>>(input + row * stride + lane_index() % 4 * kFullPacket<T>);
      if constexpr (std::is_same_v<T, float>) {
        FRONTGI_UNROLL
        for (float& value : word.at) value = to_tf32(value);
      }
      return std::bit_cast<Registers>(word);
    };
    Registers right[kLaneOutputs / 2];
    FRONTGI_UNROLL
    for (int pair = 0; pair < kLaneOutputs / 2; ++pair)
      right[pair] = std::bit_cast<Registers>(Word<T>(weights[pair * kWarp + lane_index()]));
    FRONTGI_UNROLL
    for (int row = 0; row < kLaneRows; row += 2) {
      const Registers upper = read_row(row), lower = read_row(row + 1);
      FRONTGI_UNROLL
      for (int half = 0; half < 4; half += 2) {
        FRONTGI_UNROLL
        for (int pair = 0; pair < kLaneOutputs / 2; ++pair) {
          multiply_16_by_8<T>(
              {upper.at[half], lower.at[half], upper.at[half + 1], lower.at[half + 1]},
              {right[pair].at[half], right[pair].at[half + 1]}, sum[row] + 2 * pair,
              sum[row + 1] + 2 * pair);
        }
      }
    }
  }

  FRONTGI_INLINE void add_by_lanes(const T* input, int stride, const Word<T>* weights) {
    constexpr int kCount = sizeof(T) == 8 ? 2 : 4;  // four registers of each row, once widened
    FRONTGI_ROLLED
    for (int depth = 0; depth < kStepDepth<T>; depth += kCount) {
      const Word<T>* const words =
          weights + depth / kFullPacket<T> * kLaneOutputs * 4 + lane_index() % 4;
      Packet<T, kCount> left[kLaneRows];
      FRONTGI_UNROLL
      for (int row = 0; row < kLaneRows; ++row)
        left[row] = load_packet<kCount>(input + row * stride + depth);
      FRONTGI_UNROLL
      for (int c = 0; c < kLaneOutputs; ++c) {
        const auto right = load_packet<kCount>(words[4 * c].at + depth % kFullPacket<T>);
        FRONTGI_UNROLL
        for (int k = 0; k < kCount; ++k) {
          FRONTGI_UNROLL
          for (int row = 0; row < kLaneRows; ++row)
            sum[row][c] = std::fma(widen(left[row].at[k]), widen(right.at[k]), sum[row][c]);
        }
      }
    }
  }
};

}  // namespace frontgi::gpu
