// How often a walk over the edges meets a source that an LRU cache no longer holds.
//
// A cache of c rows holds the last c distinct sources. So count the distinct sources along a
// stretch of the edges: where that count reaches c, its slope is the miss rate.
#pragma once

#include <array>

#include "programs/csr.h"

namespace frontgi {

class Reuse {
 public:
  // The worst case, which reads no edge: every source is as likely as any other.
  explicit Reuse(int64_t sources) : sources_(sources) {}

  // From a few stretches of this length. 2^shift neighbouring sources count as one.
  Reuse(const Csr& graph, int64_t stretch, int shift = 0);

  // The expected misses of a walk over this many edges, starting from an empty cache.
  double misses(double edges, double capacity) const;

 private:
  struct Point {
    double edges = 0, distinct = 0;
  };

  double sampled_misses(double edges, double capacity) const;

  double sources_;
  double least_rate_ = 0;        // at which each source is met once
  std::array<Point, 32> curve_;  // from the origin, at lengths that double
  int points_ = 1;
};

}  // namespace frontgi
