#include "graph/validate.h"

#include <algorithm>
#include <atomic>

#include "graph/errors.h"

namespace frontgi {
namespace {

// Whether score(ids, i) is negative for some i. Sign bits are OR-ed together, which vectorises on
// every instruction set; 64-bit comparisons do not.
template <class Score>
bool any_negative(const Cpu& cpu, Ids ids, int64_t count, const Score& score) {
  const auto scan = [&](const auto* values, Range range) {
    decltype(score(values, 0)) signs = 0;
    for (int64_t index = range.begin; index < range.end; ++index) signs |= score(values, index);
    return signs >> (8 * sizeof signs - 1) != 0;
  };
  std::atomic<bool> found = false;
  Team team = cpu.team(0.5 * count);
  team.share(team.size(), [&](int64_t task) {
    const Range range = Range{0, count}.part(task, team.size());
    if (ids.step == 1 ? scan(reinterpret_cast<const uint32_t*>(ids.words), range)
                      : scan(reinterpret_cast<const uint64_t*>(ids.words), range)) {
      found = true;
    }
  });
  return found;
}

// The first index whose id is outside [0, limit), or `count`.
int64_t first_outside(const Cpu& cpu, Ids ids, int64_t count, int64_t limit) {
  const auto outside = [&]<class Id>(const Id* values, int64_t index) -> Id {
    return values[index] | (static_cast<Id>(limit - 1) - values[index]);
  };
  if (!any_negative(cpu, ids, count, outside)) return count;
  int64_t index = 0;
  while (ids.unchecked(index) >= 0 && ids.unchecked(index) < limit) ++index;
  return index;
}

void validate_sources(const Cpu& cpu, Ids source, int64_t edges, int64_t sources) {
  const int64_t edge = first_outside(cpu, source, edges, sources);
  if (edge < edges) throw_bad_source(edge, source.unchecked(edge), sources);
}

}  // namespace

bool is_ascending(const Cpu& cpu, Ids ids, int64_t count) {
  const auto falls = []<class Id>(const Id* values, int64_t index) -> Id {
    return values[index + 1] | (values[index + 1] - values[index]);
  };
  // Unsorted input nearly always shows it at once.
  constexpr int64_t kGlance = 1024;
  return !any_negative(cpu, ids, std::clamp<int64_t>(count - 1, 0, kGlance), falls) &&
         (count <= kGlance + 1 || !any_negative(cpu, ids, count - 1, falls));
}

void validate(const Cpu& cpu, const Csr& graph) {
  const Ids rowptr = graph.rowptr;
  const int64_t count = graph.targets + 1;
  if (rowptr.unchecked(0) != 0 || rowptr.unchecked(graph.targets) != graph.edges ||
      !is_ascending(cpu, rowptr, count)) {
    int64_t row = 0;
    while (!is_bad_offset(rowptr, row, count, graph.edges)) ++row;
    throw_bad_rowptr(row, rowptr.unchecked(row), graph.edges);
  }
  validate_sources(cpu, graph.col, graph.edges, graph.sources);
}

void validate(const Cpu& cpu, const EdgeList& list) {
  validate_sources(cpu, list.source, list.edges, list.sources);
  const int64_t edge = first_outside(cpu, list.target, list.edges, list.targets);
  if (edge < list.edges) throw_bad_target(edge, list.target.unchecked(edge), list.targets);
}

}  // namespace frontgi
