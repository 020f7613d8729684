// The GPU's Block of walk/program.h: one thread's packet of a row. The lanes beside it hold the
// neighbouring packets, so each edge is one coalesced read.
#pragma once

#include "cuda/runtime/device.h"
#include "walk/program.h"

namespace frontgi::gpu {

using Edge = EdgeOf<uint32_t>;
using Loop = LoopOf<uint32_t>;

template <class V>
FRONTGI_INLINE V splat(V value) {
  return value;
}

template <class R>
FRONTGI_INLINE R multiply_add(R a, R b, R c) {
  return std::fma(a, b, c);
}

template <class R>
FRONTGI_INLINE R exponential(R x) {
  return std::exp(x);
}

template <class R>
FRONTGI_INLINE R exponential_less_one(R x) {
  return std::expm1(x);
}

template <class R>
FRONTGI_INLINE R sigmoid(R x) {
  return 1 / (1 + std::exp(-x));
}

template <class R>
FRONTGI_INLINE R normal_share(R x) {
  return std::erfc(x * R(-0.7071067811865476)) / 2;
}

// How many of `columns` elements of T one instruction moves.
template <class T>
FRONTGI_HOST_DEVICE constexpr int moved_at_once(int columns) {
  return columns < kFullPacket<T> ? columns : kFullPacket<T>;
}

// Whether blocks of `columns` can read or write each of these. An absent matrix does.
template <class... T>
bool fit_blocks_of(int columns, Matrix<T>... matrices) {
  return (... && (!matrices || (matrices.width % columns == 0 &&
                                has_packets_of(matrices, moved_at_once<T>(columns)))));
}

template <class R, int Columns>
struct PacketBlock {
  static constexpr int kVectors = Columns;
  using Value = R;
  using Index = int32_t;

  int32_t column;

  template <class Visit>
  FRONTGI_INLINE static void each(const Visit& visit) {
    FRONTGI_UNROLL
    for (int c = 0; c < Columns; ++c) visit(c);
  }

  // It is widened where it is used, so that a gather in flight takes few registers.
  template <class T>
  struct Piece {
    static constexpr int kCount = moved_at_once<T>(Columns);
    Packet<T, kCount> packets[Columns / kCount];

    FRONTGI_INLINE auto operator[](int c) const {
      const T element = packets[c / kCount].at[c % kCount];
      if constexpr (std::is_same_v<T, int32_t>) {
        return element;
      } else {
        return widen(element);
      }
    }
  };

  template <class T>
  FRONTGI_INLINE Piece<T> read(const Matrix<const T>& matrix, int64_t row) const {
    constexpr int kCount = Piece<T>::kCount;
    Piece<T> piece;
    FRONTGI_UNROLL
    for (int part = 0; part < Columns / kCount; ++part)
      piece.packets[part] = load_packet<kCount>(matrix[row] + column + part * kCount);
    return piece;
  }

  // Other warps hide the wait.
  template <class... Anything>
  FRONTGI_INLINE static void request(const Anything&...) {}

  template <class T>
  FRONTGI_INLINE void write(const Matrix<T>& matrix, int64_t row,
                            const R (&values)[Columns]) const {
    constexpr int kCount = Piece<T>::kCount;
    FRONTGI_UNROLL
    for (int first = 0; first < Columns; first += kCount) {
      R part[kCount];
      FRONTGI_UNROLL
      for (int c = 0; c < kCount; ++c) part[c] = values[first + c];
      store_packet(matrix[row] + column + first, part);
    }
  }

  FRONTGI_INLINE void write(const Matrix<int32_t>& matrix, int64_t row,
                            const Index (&indices)[Columns]) const {
    each([&](int c) { matrix[row][column + c] = indices[c]; });
  }

  FRONTGI_INLINE static Index index(int32_t edge) { return edge; }

  // Reads the number of the block's head, from a matrix with a column for each head. The block must
  // lie within one head.
  struct Heads {
    int32_t head;

    struct Piece {
      R number;
      FRONTGI_INLINE R operator[](int) const { return number; }
    };

    FRONTGI_INLINE Heads(PacketBlock block, int64_t, int32_t channels)
        : head(block.column / channels) {}
    FRONTGI_INLINE Piece read(const Matrix<const R>& matrix, int64_t row) const {
      return {matrix[row][head]};
    }
  };
};

}  // namespace frontgi::gpu
