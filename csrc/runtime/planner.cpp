#include "runtime/planner.h"

#include <algorithm>

#include "runtime/memory.h"
#include "runtime/views.h"

namespace frontgi {
namespace {

// Slicing copies every row once and writes the aggregate to memory. That costs as much as this many
// gathers from memory.
constexpr double kSliceReuse = 10;

// One register block. A wider slice would walk the edges no less often.
constexpr int64_t kMostSliceLines = 4;

// The share of a sample of edges whose source is over `reach` rows from its target.
double distant_share(const Csr& graph, int64_t reach) {
  constexpr int64_t kSamples = 64;
  int64_t distant = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t edge = graph.edges * sample / kSamples;
    distant += std::abs(graph.col[edge] - graph.row_of(edge)) > reach;
  }
  return 1.0 * distant / kSamples;
}

}  // namespace

Plan plan_aggregation(const Csr& graph, int64_t width, int64_t element_bytes, int domains,
                      int64_t domain_cache_bytes, std::optional<Strategy> forced) {
  if (width == 0) return {Strategy::kNodes, 0};
  // A slice gets half of the cache; edges and output stream through the rest.
  const int64_t cache_lines = domain_cache_bytes / 2 / kCacheLine;
  const int64_t lines_that_fit = cache_lines / std::max<int64_t>(graph.sources, 1);
  const int64_t row_lines = ceil_div(width * element_bytes, kCacheLine);
  const bool slicing_pays = lines_that_fit >= 1 && lines_that_fit < row_lines && graph.edges > 0 &&
                            graph.edges * distant_share(graph, cache_lines / row_lines / 4) >=
                                kSliceReuse * graph.sources;
  if (forced.value_or(slicing_pays ? Strategy::kFeatures : Strategy::kNodes) == Strategy::kNodes)
    return {Strategy::kNodes, width};

  // Equal slices, in whole rounds of the domains.
  const int64_t slices = round_up(
      ceil_div(row_lines, std::clamp<int64_t>(lines_that_fit, 1, kMostSliceLines)), domains);
  return {Strategy::kFeatures,
          std::min(ceil_div(row_lines, slices) * kCacheLine / element_bytes, width)};
}

int64_t tile_rows(int64_t row_bytes, int64_t granule) {
  // Half of the core's cache; the weights stream through the rest. Past 96 rows their cost is
  // already spread thin.
  const int64_t fit = Topology::host().core_cache_bytes / 2 / std::max<int64_t>(row_bytes, 1);
  return std::clamp<int64_t>(fit, 4 * granule, 96) / granule * granule;
}

}  // namespace frontgi
