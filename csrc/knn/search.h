// The description of a neighbour search, shared by the CPU and CUDA kernels.
//
// A distance is the sum of (a - b)^2 in ascending coordinate order, without fused multiply-add, in
// Real<T>. Neighbours are ordered by (distance, index). Every faster form only filters, with a
// margin.
#pragma once

#include <cmath>
#include <limits>

#include "runtime/views.h"

namespace frontgi {

// The points of a bin: four AVX2 vectors, or one warp.
inline constexpr int kBin = 32;

enum class Method { kAuto, kPca, kAxes, kBrute };

enum class Self {
  kNone,      // the queries are other points
  kFirst,     // a point is its own first neighbour
  kExcluded,  // a point is not its own neighbour
};

// Points in groups that never see each other, given by `splits`, by `batch` or by neither.
template <class T>
struct PointSet {
  Matrix<const T> x;
  Ids splits;
  int64_t split_count;
  Ids batch;
  const bool* mask;  // which may be found, or may query; null for all
};

template <class T>
struct Search {
  using R = Real<T>;

  PointSet<T> points, queries;
  Self self;
  int64_t k;
  double radius;  // strict; may be infinite
  bool cosine;
  Method method;
  bool counts_candidates = false;  // for the report; a GPU has to wait for it

  // The list holds the query itself as an ordinary candidate, and it is moved or dropped at the
  // end.
  int64_t list_size() const {
    const int64_t wanted = k + (self == Self::kExcluded);
    return wanted < points.x.rows ? wanted : points.x.rows > 0 ? points.x.rows : 1;
  }

  // The largest distance that counts. It is finite, so that an empty box, at infinity, never does.
  R reach() const {
    constexpr R kLargest = std::numeric_limits<R>::max();
    return radius * radius > kLargest ? kLargest
                                      : std::nextafter(static_cast<R>(radius * radius), R(-1));
  }
};

// A row of k neighbours, padded with -1, for each query or for some of them.
struct NeighbourTable {
  Matrix<int64_t> index;
  const int32_t* slots =
      nullptr;  // by query: its row, or -1 if it has none; null if each has its own

  FRONTGI_HOST_DEVICE int64_t slot_of(int64_t query) const { return slots ? slots[query] : query; }

  FRONTGI_HOST_DEVICE int64_t length(int64_t slot) const {
    int64_t count = index[slot][index.width - 1] >= 0 ? index.width : 0;
    while (count < index.width && index[slot][count] >= 0) ++count;
    return count;
  }

  FRONTGI_HOST_DEVICE bool is_full(int64_t query) const {
    return slot_of(query) >= 0 && index[slot_of(query)][index.width - 1] >= 0;
  }
};

template <class R>
struct Neighbours : NeighbourTable {
  Matrix<R> distance;  // padded with infinity; may be absent
};

struct SearchReport {
  int64_t edges = 0;       // found in all, when no mask is given
  int64_t full_rows = 0;   // likewise
  int64_t candidates = 0;  // distances computed
  Method method = Method::kAuto;

  void add(const SearchReport& part) {
    edges += part.edges;
    full_rows += part.full_rows;
    candidates += part.candidates;
  }
};

// GravNet's [mean, max] of h[neighbour] * exp(-10 * distance). Negative indices are padding.
template <class T>
struct GravNetReduction {
  Matrix<const T> h;
  Matrix<const int64_t> index;
  Matrix<const Real<T>> distance;
  Matrix<T> out;           // twice as wide as h
  Matrix<int32_t> winner;  // of the max: query * k + column
};

inline constexpr int kGravNetFalloff = 10;

}  // namespace frontgi
