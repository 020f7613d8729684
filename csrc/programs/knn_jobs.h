// The description of a neighbour search.
//
// A distance is the sum of (a - b)^2 in ascending coordinate order, without fused multiply-add, in
// Real<T>. Neighbours are ordered by (distance, index). Every faster form only filters, with a
// margin.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "programs/csr.h"

namespace frontgi {

// The points of a bin: four AVX2 vectors, or one warp.
inline constexpr int kBin = 32;

// Doubles hold every whole number below this.
inline constexpr double kWholeLimit = 0x1p53;

enum class Method { kAuto, kPca, kAxes, kBrute };

enum class Self {
  kNone,      // the queries are other points
  kFirst,     // a point is its own first neighbour
  kExcluded,  // a point is not its own neighbour
  kOrdinary,  // a point is a candidate like any other
};

// Whether the query is taken out of its own candidates.
FRONTGI_HOST_DEVICE inline bool is_set_aside(Self self) {
  return self == Self::kFirst || self == Self::kExcluded;
}

// Of a query whose list holds this many points. Any ball that holds one holds the query.
FRONTGI_HOST_DEVICE inline int64_t row_length(Self self, int64_t listed) {
  return listed > 0 ? listed - (self == Self::kExcluded) : self == Self::kFirst;
}

// What a query keeps of the points within its reach.
enum class Keep { kNearest, kLowest, kCount };

// Lists order their candidates by (key, index). The key is the distance, or for the lowest indices
// the index itself. Rounding that is monotonic, and leaves its ties to the index.
template <class R>
struct Ball {
  R reach;  // the largest distance that counts
  Keep keep;

  FRONTGI_HOST_DEVICE R key(R distance, int32_t id) const {
    if (keep != Keep::kLowest) return distance;
    return distance <= reach ? static_cast<R>(id) : std::numeric_limits<R>::infinity();
  }
  FRONTGI_HOST_DEVICE R largest_key() const {
    return keep == Keep::kLowest ? std::numeric_limits<R>::max() : reach;
  }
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
  Keep keep = Keep::kNearest;
  bool gives_up_when_full = false;  // one full row makes the rest of the result useless
  bool reports_all = false;         // a GPU has to wait for that
  bool may_wait = true;  // or else bad input fails an assertion on the GPU, and nothing is reported

  // The list holds the query itself as an ordinary candidate, and it is moved or dropped at the
  // end.
  int64_t list_size() const {
    const int64_t wanted = k + (self == Self::kExcluded);
    return wanted < points.x.rows ? wanted : points.x.rows > 0 ? points.x.rows : 1;
  }

  // The reach is finite, so that an empty box, at infinity, is never within it.
  Ball<R> ball() const {
    constexpr R kLargest = std::numeric_limits<R>::max();
    const double square = radius * radius;
    return {square > kLargest ? kLargest : std::nextafter(static_cast<R>(square), R(-1)), keep};
  }
};

// The length of a row without its padding of -1.
FRONTGI_HOST_DEVICE inline int64_t unpadded_length(const int64_t* row, int64_t width) {
  int64_t count = row[width - 1] >= 0 ? width : 0;
  while (count < width && row[count] >= 0) ++count;
  return count;
}

// Where each query's row goes: into a padded table, or into an edge list that has just its length.
template <class R>
struct Neighbours {
  int64_t* index = nullptr;         // a table is padded with -1
  int64_t width = 0;                // of a table
  R* distance = nullptr;            // beside a table, padded with infinity; may be absent
  const int64_t* starts = nullptr;  // of the rows of an edge list
  int64_t* query = nullptr;         // the other end of each edge
  int64_t* lengths = nullptr;       // all that Keep::kCount writes; zero to begin with

  FRONTGI_HOST_DEVICE Range places(int64_t row) const {
    return starts ? Range{starts[row], starts[row + 1]} : Range{row * width, (row + 1) * width};
  }
};

struct SearchReport {
  int64_t edges = 0;        // found in all, when no mask is given
  int64_t full_rows = 0;    // likewise
  int64_t longest_row = 0;  // under Keep::kCount
  int64_t candidates = 0;   // distances computed
  bool found_far = false;   // some neighbour is at kWholeLimit or beyond
  Method method = Method::kAuto;

  void add(const SearchReport& part) {
    edges += part.edges;
    full_rows += part.full_rows;
    longest_row = std::max(longest_row, part.longest_row);
    candidates += part.candidates;
    found_far |= part.found_far;
  }
};

inline constexpr int kGravNetFalloff = 10;

// GravNet's [mean, max] of h[neighbour] * exp(-10 * distance). Negative indices are padding.
template <class T>
struct GravNetReduction {
  Matrix<const T> h;
  Matrix<const int64_t> index;
  Matrix<const Real<T>> distance;
  Matrix<T> out;           // twice as wide as h
  Matrix<int32_t> winner;  // of the max: query * k + column

  // The table becomes a weighted graph. An index past the sources becomes -1, which no walk takes.
  FRONTGI_HOST_DEVICE void list_edge(int64_t row, int64_t column, int32_t* col,
                                     Real<T>* weight) const {
    const int64_t source = index[row][column], edge = row * index.width + column;
    col[edge] = source < 0 ? h.rows : source < h.rows ? source : -1;
    weight[edge] = source < 0 ? 0 : std::exp(-kGravNetFalloff * distance[row][column]);
  }
  Csr graph(const int32_t* rowptr, const int32_t* col) const {
    return {{rowptr}, {col}, index.rows, h.rows + 1, index.rows * index.width};
  }
};

// A GPU waits once, unless the job forbids it.
FRONTGI_ENTRY(template <class T> SearchReport, select_knn, const Search<T>& job,
              Neighbours<Real<T>> out)
// Integer points as seen from `origin`.
FRONTGI_ENTRY(void, subtract_origin, Matrix<const int64_t> points, const int64_t* origin,
              Matrix<double> out)
// From the lengths of rows to their starts.
FRONTGI_ENTRY(void, exclusive_sum, int64_t* values, int64_t count)
// A padded table as an edge list.
FRONTGI_ENTRY(void, list_edges, Matrix<const int64_t> table, int64_t* neighbour, int64_t* query)
// `index` as a CSR's col. Padding becomes `sources`, a node past the last.
FRONTGI_ENTRY(void, neighbour_col, Matrix<const int64_t> index, int64_t sources, int32_t* col)
FRONTGI_ENTRY(template <class T> void, gravnet_reduce, const GravNetReduction<T>& job)

namespace gpu {
inline constexpr int kMostGravNetColumns = 128;
template <class T>
void gravnet_backward(const Gpu& gpu, const GravNetReduction<T>& table, Matrix<const T> grad,
                      Matrix<T> of_h, Real<T>* of_distance);
}  // namespace gpu

}  // namespace frontgi
