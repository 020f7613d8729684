// The jobs on point clouds that are not searches. Distances
// are measured as in programs/knn_jobs.h.
#pragma once

#include <functional>

#include "programs/knn_jobs.h"

namespace frontgi {

// In each cloud, picks again and again the point that is farthest from those picked so far. Ties
// go to the lowest index.
template <class R>
struct Sampling {
  PointSet<R> clouds;  // by splits, or one
  float ratio;
  const double* start;  // by cloud: how far along it the first pick is, from 0 to 1; may be absent
  const float* ratios = nullptr;  // by cloud, in place of `ratio`; may be absent

  // The number of picks in a cloud, computed in float32 as in PyG.
  FRONTGI_HOST_DEVICE int64_t picks_among(int64_t cloud, int64_t points) const {
    const float picks = std::ceil(static_cast<float>(points) * (ratios ? ratios[cloud] : ratio));
    return picks >= points ? points : picks >= 1 ? static_cast<int64_t>(picks) : points > 0;
  }

  FRONTGI_HOST_DEVICE int64_t first_pick(int64_t cloud, Range rows) const {
    const double along = start ? start[cloud] * rows.size() : 0;
    return along >= rows.size() ? rows.end - 1
           : along >= 1         ? rows.begin + static_cast<int64_t>(along)
                                : rows.begin;
  }
};

// Gives room for this many picks.
using AllocatePicks = std::function<int64_t*(int64_t)>;

// In order of rows, each point that may claim and has no owner becomes the owner of all the points
// in its ball that have none. The others get -1.
template <class R>
struct Claiming {
  PointSet<R> clouds;  // the mask says which may claim
  R squared_radius;    // strict
  int64_t* owner;
};

template <class R>
struct LabelledPoints {
  Matrix<const R> x;
  Ids group, label;  // the groups ascend

  // The points of the groups from `first` to `last`.
  FRONTGI_HOST_DEVICE Range of_groups(int64_t first, int64_t last) const {
    return {count_below(first), count_below(last + 1)};
  }

 private:
  FRONTGI_HOST_DEVICE int64_t count_below(int64_t value) const {
    return first_where({0, x.rows}, [&](int64_t row) { return group[row] >= value; });
  }
};

// Each target's sum of charge * max(0, 1 - distance) over the sources of its group that have
// another label, and the gradient of that. A source on top of the target adds no gradient.
template <class R>
struct Repulsion {
  // Sums restart after this many sources, which keeps their rounding error small.
  static constexpr int64_t kRun = 256;

  LabelledPoints<R> targets, sources;
  const R* charge;
  R* potential;
  Matrix<R> gradient;
};

FRONTGI_ENTRY(template <class R> void, repulsion, const Repulsion<R>& job)
// For these, a GPU waits to validate the points, and again to learn the number of picks.
FRONTGI_ENTRY(template <class R> void, farthest_points, const Sampling<R>& job,
              const AllocatePicks& allocate)
FRONTGI_ENTRY(template <class R> void, claim_balls, const Claiming<R>& job)

}  // namespace frontgi
