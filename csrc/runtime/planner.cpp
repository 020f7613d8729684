#include "runtime/planner.h"

#include <algorithm>

#include "runtime/memory.h"
#include "runtime/views.h"

namespace frontgi {
namespace {

// Slicing copies every row once and walks the edges once per slice. It pays when a row is then read
// from cache this many times.
constexpr int64_t kSliceReuse = 24;

}  // namespace

Plan plan_aggregation(const Workload& work, int domains, int64_t domain_cache_bytes,
                      std::optional<Strategy> forced) {
  // A slice gets half of the cache; edges and output stream through the rest.
  const int64_t lines_that_fit =
      domain_cache_bytes / 2 / kCacheLine / std::max<int64_t>(work.sources, 1);
  const int64_t row_lines = ceil_div(work.width * work.element_bytes, kCacheLine);
  const bool slicing_pays =
      work.edges >= kSliceReuse * work.sources && lines_that_fit >= 1 && lines_that_fit < row_lines;
  const Strategy strategy = forced.value_or(slicing_pays ? Strategy::kFeatures : Strategy::kNodes);
  if (strategy == Strategy::kNodes || work.width == 0) return {Strategy::kNodes, work.width};

  // Equal slices, in whole rounds of the domains.
  const int64_t slices =
      round_up(ceil_div(row_lines, std::max<int64_t>(lines_that_fit, 1)), domains);
  const int64_t lines = ceil_div(row_lines, std::max<int64_t>(slices, 2));
  return {Strategy::kFeatures, std::min(lines * kCacheLine / work.element_bytes, work.width)};
}

int64_t tile_rows(int64_t row_bytes, int64_t granule) {
  // Half of the core's cache; the weights stream through the rest. Past 96 rows their cost is
  // already spread thin.
  const int64_t fit = Topology::host().core_cache_bytes / 2 / std::max<int64_t>(row_bytes, 1);
  return std::clamp<int64_t>(fit, 4 * granule, 96) / granule * granule;
}

}  // namespace frontgi
