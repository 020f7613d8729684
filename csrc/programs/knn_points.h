// What every device does to one point before a search, and what it raises about a bad one.
#pragma once

#include <bit>
#include <stdexcept>

#include "programs/error_text.h"
#include "programs/knn_jobs.h"

namespace frontgi {

// Below this, no squared distance or norm overflows. Cosine scales each point, and needs no limit.
template <class R>
R coordinate_limit(int64_t dimensions, bool cosine) {
  constexpr R kLargest = std::numeric_limits<R>::max();
  return cosine ? kLargest : std::sqrt(kLargest / 64 / (dimensions + 1));
}

template <class R>
FRONTGI_HOST_DEVICE bool is_usable(const R* point, int64_t dimensions, R limit) {
  bool usable = true;
  for (int64_t axis = 0; axis < dimensions; ++axis) usable &= std::fabs(point[axis]) <= limit;
  return usable;
}

// The difference wraps, so it is right for unsigned values above the range of int64 too.
FRONTGI_HOST_DEVICE inline double offset_of(int64_t value, int64_t origin) {
  return static_cast<int64_t>(static_cast<uint64_t>(value) - static_cast<uint64_t>(origin));
}

// Cosine distance is the distance between unit vectors. Zero stays zero.
template <class R>
FRONTGI_HOST_DEVICE void scale_to_unit(R* point, int64_t dimensions) {
  R largest = 0, sum = 0;
  for (int64_t axis = 0; axis < dimensions; ++axis) {
    largest = std::fabs(point[axis]) > largest ? std::fabs(point[axis]) : largest;
  }
  if (largest == 0) return;
  for (int64_t axis = 0; axis < dimensions; ++axis) {
    point[axis] /= largest;  // so that the squares neither overflow nor vanish
    sum += point[axis] * point[axis];
  }
  const R length = std::sqrt(sum);
  for (int64_t axis = 0; axis < dimensions; ++axis) point[axis] /= length;
}

FRONTGI_HOST_DEVICE inline uint64_t scramble(uint64_t bits) {
  bits *= 0x9e3779b97f4a7c15;
  return (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
}

template <class R>
FRONTGI_HOST_DEVICE uint32_t hash_point(const R* point, int64_t dimensions, uint64_t seed) {
  for (int64_t axis = 0; axis < dimensions; ++axis)
    seed = scramble(seed ^ std::bit_cast<uint64_t>(point[axis] + 0.0));
  return scramble(seed) >> 32;
}

template <class R>
FRONTGI_HOST_DEVICE bool same_point(const R* first, const R* second, int64_t dimensions) {
  bool same = true;
  for (int64_t axis = 0; axis < dimensions; ++axis) same &= first[axis] == second[axis];
  return same;
}

// One index from each of `count` equal parts of [0, size), so that no order or period of the input
// biases it. No random state is involved.
FRONTGI_HOST_DEVICE inline int64_t sample_index(int64_t sample, int64_t count, int64_t size) {
  const Range part = Range{0, size}.part(sample, count);
  return part.begin + (part.size() > 1 ? (scramble(sample + 1) >> 32) % part.size() : 0);
}

struct SideNames {
  const char *x, *splits, *batch;
};
inline constexpr SideNames kPointNames{"x", "row_splits", "batch"};
inline constexpr SideNames kQueryNames{"queries", "query_splits", "query_batch"};

[[noreturn]] inline void throw_bad_point(const SideNames& names, int64_t row, double limit) {
  throw std::invalid_argument(message("row ", row, " of ", names.x,
                                      " holds NaN, infinity or a magnitude above ", limit,
                                      ", where squared distances could overflow"));
}

inline void require_countable(int64_t edges) {
  if (edges <= kMaxCount) return;
  throw std::invalid_argument(message("the search finds at least ", edges,
                                      " edges, but the limit is ", kMaxCount,
                                      ": lower k, r or max_num_neighbors"));
}

[[noreturn]] inline void throw_bad_split(const SideNames& names, int64_t index, int64_t points) {
  throw std::invalid_argument(message(names.splits, "[", index,
                                      "] is out of order: it must rise from 0 to the point count, ",
                                      points));
}

[[noreturn]] inline void throw_bad_batch(const SideNames& names, int64_t row) {
  throw std::invalid_argument(
      message(names.batch, "[", row, "] must be between 0 and ", kMaxCount));
}

}  // namespace frontgi
