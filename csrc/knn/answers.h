// From a query's candidates to its row of the result.
#pragma once

#include <algorithm>
#include <numeric>

#include "knn/tasks.h"

namespace frontgi {

// Sorts by (distance, id). It serves lists that are too long to sort by rank.
template <class R>
void sort_candidates(CandidateMemory<R> from, int64_t count, CandidateMemory<R> to) {
  std::iota(to.ids, to.ids + count, 0);
  std::sort(to.ids, to.ids + count, [&](int32_t left, int32_t right) {
    return std::pair(from.distances[left], from.ids[left]) <
           std::pair(from.distances[right], from.ids[right]);
  });
  for (int64_t place = 0; place < count; ++place) {
    to.distances[place] = from.distances[to.ids[place]];
    to.ids[place] = from.ids[to.ids[place]];
  }
}

// The candidates are sorted, and may hold the query itself.
template <class R>
[[gnu::always_inline]] inline void write_row(const Answers<R>& answers, int64_t query,
                                             const R* distances, const int32_t* ids, int64_t count,
                                             SearchReport& report) {
  const Neighbours<R>& out = answers.out;
  const Range places = out.places(query);
  int64_t* const index = out.index + places.begin;
  R* const distance = out.distance ? out.distance + places.begin : nullptr;
  const int64_t k = places.size();
  int64_t written = 0;
  const auto append = [&](int64_t begin, int64_t end) {
    const int64_t length = std::min(end - begin, k - written);
    for (int64_t next = 0; next < length; ++next) index[written + next] = ids[begin + next];
    if (distance) {
      for (int64_t next = 0; next < length; ++next)
        distance[written + next] = distances[begin + next];
    }
    if constexpr (std::is_same_v<R, double>)
      report.found_far |= length > 0 && distances[begin + length - 1] >= kWholeLimit;
    written += length;
  };

  if (answers.self == Self::kFirst) {
    index[written++] = query;
    if (distance) distance[0] = 0;
  }
  int64_t own = is_set_aside(answers.self) ? 0 : count;
  while (own < count && ids[own] != query) ++own;
  if (own > 0) append(0, own);
  if (own < count) append(own + 1, count);

  report.edges += written;
  report.full_rows += written == k;
  std::fill(index + written, index + k, -1);
  if (distance) std::fill(distance + written, distance + k, std::numeric_limits<R>::infinity());
  if (out.query) std::fill_n(out.query + places.begin, k, query);
}

template <class R>
void write_length(const Answers<R>& answers, int64_t query, int64_t in_ball, SearchReport& report) {
  const int64_t length = row_length(answers.self, std::min(in_ball, answers.list_size));
  answers.out.lengths[query] = length;
  report.edges += length;
  report.longest_row = std::max(report.longest_row, length);
}

}  // namespace frontgi
