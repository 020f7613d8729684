// The GPU's Block of programs/edge_program.h: one thread's packet of a row. The lanes beside it
// hold the neighbouring packets, so each edge is one coalesced read.
#pragma once

#include "cuda/runtime/device.h"
#include "programs/edge_program.h"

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
FRONTGI_INLINE R any_exponential(R x) {
  return std::exp(x);
}

template <class R>
FRONTGI_INLINE R log_of_one_plus(R x) {
  return std::log1p(x);
}

template <class R>
FRONTGI_INLINE R square_root(R x) {
  return std::sqrt(x);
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

// Whether blocks of `columns` can read or write each of these. True for an absent matrix.
template <class... T>
bool fit_blocks_of(int columns, Matrix<T>... matrices) {
  return (... && (!matrices || (matrices.width % columns == 0 &&
                                has_packets_of(matrices, moved_at_once<T>(columns)))));
}

// An element's address in one multiply-add. Rows must be less than 4 GiB apart.
template <class T>
FRONTGI_INLINE T* address(const Matrix<T>& matrix, uint32_t row, int32_t column) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  const auto row_bytes = static_cast<uint32_t>(matrix.stride * sizeof(T));
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(matrix.data + column) +
                              uint64_t{row} * row_bytes);
}

template <class R, int Columns>
struct PacketBlock {
  static constexpr int kVectors = Columns;
  using Value = R;
  using Index = int32_t;

  int32_t column;

  FRONTGI_HOST_DEVICE static int32_t count_in(int32_t width) { return width / Columns; }
  FRONTGI_INLINE static PacketBlock number(int32_t index, int32_t) { return {index * Columns}; }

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
      piece.packets[part] = load_packet<kCount>(address(matrix, row, column + part * kCount));
    return piece;
  }

  // No prefetch is needed, since other warps hide the latency.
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
      store_packet(address(matrix, row, column + first), part);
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

inline constexpr int kSpreadColumns = 3;

// For rows that are not whole packets: three columns, a third of the row apart. Columns past the
// end repeat the last one, so two threads may write the same value to the same place.
template <class R>
struct SpreadBlock {
  static constexpr int kVectors = kSpreadColumns;
  using Value = R;
  using Index = int32_t;

  int32_t columns[kVectors];

  FRONTGI_HOST_DEVICE static int32_t count_in(int32_t width) {
    return (width + kVectors - 1) / kVectors;
  }
  FRONTGI_INLINE static SpreadBlock number(int32_t index, int32_t width) {
    const int32_t apart = count_in(width), last = width - 1;
    return {{index, lesser(index + apart, last), lesser(index + 2 * apart, last)}};
  }

  template <class Visit>
  FRONTGI_INLINE static void each(const Visit& visit) {
    FRONTGI_UNROLL
    for (int c = 0; c < kVectors; ++c) visit(c);
  }

  template <class T>
  struct Piece {
    T at[kVectors];
    FRONTGI_INLINE auto operator[](int c) const { return widen(at[c]); }
  };

  template <class T>
  FRONTGI_INLINE Piece<T> read(const Matrix<const T>& matrix, int64_t row) const {
    Piece<T> piece;
    each([&](int c) { piece.at[c] = *address(matrix, row, columns[c]); });
    return piece;
  }

  template <class T>
  FRONTGI_INLINE void write(const Matrix<T>& matrix, int64_t row,
                            const R (&values)[kVectors]) const {
    each([&](int c) { *address(matrix, row, columns[c]) = narrow<T>(values[c]); });
  }
};

}  // namespace frontgi::gpu
