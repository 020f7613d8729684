// How the epilogue's threads cover a matrix. A thread keeps the same few columns, so their terms
// and sums stay in its registers. A block of threads takes one slice of the columns, and one
// *chunk* of the rows: every so-manyth tile of them.
#pragma once

#include "cuda/runtime/device.h"

namespace frontgi::gpu {

inline constexpr int kColumnThreads = 512;

struct Tiling {
  uint32_t rows, width, slices, chunks;
  int lane_bits;

  // Slices of 128 bytes leave few chunks to add up. Few rows are one chunk, and need one launch.
  template <class T>
  static Tiling of(const Gpu& gpu, int64_t rows, int64_t width, int columns, bool whole_rows) {
    const bool are_few = !whole_rows && rows <= 32 * gpu.limits.multiprocessors;
    const int64_t packets = width / columns, least = 16 / columns;  // which fill a word of signs
    const int64_t most = whole_rows ? kColumnThreads
                         : are_few  ? least
                                    : std::min<int64_t>(128 / (columns * sizeof(T)), kWarp);
    const int64_t lanes = std::bit_ceil<uint32_t>(std::max(std::min(packets, most), least));
    const int64_t slices = ceil_div(packets, lanes);
    const int64_t chunks = std::min(2 * gpu.limits.multiprocessors / slices,
                                    are_few ? 1 : ceil_div(rows, 4 * kColumnThreads / lanes));
    return {uint32_t(rows), uint32_t(width), uint32_t(slices),
            uint32_t(std::max<int64_t>(chunks, 1)), log2_of(lanes)};
  }

  FRONTGI_HOST_DEVICE int groups() const { return kColumnThreads >> lane_bits; }
  FRONTGI_INLINE int group() const { return threadIdx.x >> lane_bits; }
  FRONTGI_INLINE int lane() const { return threadIdx.x & ((1 << lane_bits) - 1); }
  FRONTGI_INLINE uint32_t chunk() const { return blockIdx.x / slices; }
  FRONTGI_INLINE uint32_t packet() const { return (blockIdx.x % slices << lane_bits) + lane(); }

  // Calls visit(first_row) for each of the chunk's tiles, in which a group has `Rows` rows. A
  // second pass goes backwards, and so begins with what the first has left in L2.
  template <int Rows, class Visit>
  FRONTGI_INLINE void each_tile(bool backwards, const Visit& visit) const {
    const uint32_t height = Rows * groups(), tiles = (rows + height - 1) / height;
    FRONTGI_ROLLED
    for (uint32_t tile = chunk(); tile < tiles; tile += chunks)
      visit((backwards ? tiles - 1 - tile : tile) * height);
  }
};

// Count sums over the rows, for each of a thread's columns. They are added in double and in an
// order that the shapes fix. Every thread of the block must make each call.
template <int Count, int Columns>
struct ColumnSums {
  static constexpr int kValues = Count * Columns,
                       kSharedBytes = kValues * kColumnThreads * sizeof(double);

  double of[Count][Columns] = {};

  // Each thread gets the total of all the groups.
  FRONTGI_INLINE void add_groups(const Tiling& tiling) {
    double* const shared = reinterpret_cast<double*>(shared_memory());
    const int lanes = 1 << tiling.lane_bits;
    __syncthreads();
    each([&](double& sum, int value) { shared[value * kColumnThreads + threadIdx.x] = sum; });
    __syncthreads();
    for (int value = tiling.group(); value < kValues; value += tiling.groups()) {
      double* const parts = shared + value * kColumnThreads + tiling.lane();
      double total = 0;
      for (int thread = 0; thread < kColumnThreads; thread += lanes) total += parts[thread];
      *parts = total;
    }
    __syncthreads();
    each([&](double& sum, int value) { sum = shared[value * kColumnThreads + tiling.lane()]; });
  }

  // `by_chunk` has a double for each chunk, sum and column.
  FRONTGI_INLINE void keep(const Tiling& tiling, double* by_chunk) {
    if (tiling.group() > 0 || tiling.packet() * Columns >= tiling.width) return;
    each([&](double& sum, int value) { by_chunk[place(tiling, tiling.chunk(), value)] = sum; });
  }

  FRONTGI_INLINE void add_chunks(const Tiling& tiling, const double* by_chunk) {
    const uint32_t chunks = tiling.packet() * Columns < tiling.width ? tiling.chunks : 0;
    for (uint32_t chunk = tiling.group(); chunk < chunks; chunk += tiling.groups())
      each([&](double& sum, int value) { sum += by_chunk[place(tiling, chunk, value)]; });
    add_groups(tiling);
  }

 private:
  template <class Visit>
  FRONTGI_INLINE void each(const Visit& visit) {
    FRONTGI_UNROLL
    for (int value = 0; value < kValues; ++value)
      visit(of[value / Columns][value % Columns], value);
  }

  FRONTGI_INLINE static uint64_t place(const Tiling& tiling, uint32_t chunk, int value) {
    return (uint64_t{chunk} * kValues + value) * (tiling.width / Columns) + tiling.packet();
  }
};

}  // namespace frontgi::gpu
