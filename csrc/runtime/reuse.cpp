#include "runtime/reuse.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace frontgi {

Reuse::Reuse(const Csr& graph, int64_t stretch, int shift)
    : sources_(ceil_div(graph.sources, int64_t{1} << shift)),
      least_rate_(sources_ / std::max<double>(graph.edges, sources_ + 1)) {
  constexpr int kStretches = 8, kShortest = 64;
  stretch = std::min(stretch, graph.edges / kStretches);
  const int doublings = std::bit_width(static_cast<uint64_t>(stretch / kShortest));
  points_ = 1 + doublings;

  std::vector<uint64_t> seen(sources_ / 64 + 1);
  for (int part = 0; part < kStretches; ++part) {
    const Range edges = Range{0, graph.edges}.part(part, kStretches);
    const int64_t first = edges.begin + (edges.size() - stretch) / 2;
    std::ranges::fill(seen, 0);
    int64_t walked = 0, distinct = 0;
    for (int point = 1; point < points_; ++point) {
      for (const int64_t length = stretch >> (doublings - point); walked < length; ++walked) {
        const uint32_t source = graph.col[first + walked] >> shift;
        distinct += ~seen[source / 64] >> source % 64 & 1;
        seen[source / 64] |= uint64_t{1} << source % 64;
      }
      curve_[point].edges = walked;
      curve_[point].distinct += 1.0 * distinct / kStretches;
    }
  }
}

double Reuse::misses(double edges, double capacity) const {
  return std::max(sampled_misses(edges, capacity), least_rate_ * edges);
}

double Reuse::sampled_misses(double edges, double capacity) const {
  double slope = 1;
  for (int point = 1; point < points_; ++point) {
    const Point from = curve_[point - 1], to = curve_[point];
    slope = (to.distinct - from.distinct) / (to.edges - from.edges);
    if (to.edges >= edges || to.distinct >= capacity)
      return from.distinct + slope * (edges - from.edges);
  }

  // Past the sample, the sources not yet met are taken to be equally likely.
  const Point last = curve_[points_ - 1];
  const double unseen = sources_ - last.distinct, remaining = edges - last.edges;
  if (unseen <= 0 || slope <= 0) return last.distinct;
  const double rate = slope / unseen, left_out = sources_ - capacity;
  const double until_full = left_out > 0 ? std::log(unseen / left_out) / rate : remaining;
  return remaining <= until_full ? sources_ - unseen * std::exp(-rate * remaining)
                                 : capacity + rate * left_out * (remaining - until_full);
}

}  // namespace frontgi
