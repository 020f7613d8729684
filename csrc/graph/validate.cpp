#include "graph/validate.h"

#include <algorithm>
#include <atomic>

#include "graph/errors.h"
#include "graph/id_kernels.h"

namespace frontgi {
namespace {

// Whether holds(range) is true of every part of [0, count).
template <class Holds>
bool holds_throughout(const Cpu& cpu, int64_t count, const Holds& holds) {
  std::atomic<bool> failed = false;
  Team team = cpu.team(0.25 * count);
  team.share(team.size(), [&](int64_t task) {
    if (!holds(Range{0, count}.part(task, team.size()))) failed = true;
  });
  return !failed;
}

// Sign bits are OR-ed together, which vectorises on every instruction set; 64-bit comparisons do
// not.
template <class Id>
bool rises(const Id* ids, Range steps) {
  Id signs = 0;
  for (int64_t index = steps.begin; index < steps.end; ++index)
    signs |= ids[index + 1] | (ids[index + 1] - ids[index]);
  return signs >> (8 * sizeof signs - 1) == 0;
}

template <class Id>
bool matches(const Id* ids, const int32_t* copy, Range range) {
  Id differences = 0;
  for (int64_t index = range.begin; index < range.end; ++index)
    differences |= ids[index] ^ copy[index];
  return differences == 0;
}

// The first index whose id is outside [0, limit), or `count`.
int64_t first_outside(const Cpu& cpu, Ids ids, int64_t count, int64_t limit) {
  const auto below = cpu.kernels<IdKernels>().below;
  if (holds_throughout(cpu, count, [&](Range range) { return below(ids, range, limit); }))
    return count;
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
  const auto rise = [&](Range steps) {
    return ids.step == 1 ? rises(reinterpret_cast<const uint32_t*>(ids.words), steps)
                         : rises(reinterpret_cast<const uint64_t*>(ids.words), steps);
  };
  // The length of a first check, which nearly always finds that unsorted input is unsorted.
  constexpr int64_t kGlance = 1024;
  return rise({0, std::min(count - 1, kGlance)}) &&
         (count <= kGlance + 1 || holds_throughout(cpu, count - 1, rise));
}

bool are_equal(const Cpu& cpu, Ids ids, const int32_t* copy, int64_t count) {
  return holds_throughout(cpu, count, [&](Range range) {
    return ids.step == 1 ? matches(ids.words, copy, range)
                         : matches(reinterpret_cast<const int64_t*>(ids.words), copy, range);
  });
}

void validate_within(const Cpu& cpu, Ids ids, int64_t count, Range allowed) {
  for (int64_t at = first_outside(cpu, ids, count, allowed.end); at < count; ++at) {
    if (const int64_t id = ids.unchecked(at); id < allowed.begin || id >= allowed.end) {
      throw std::out_of_range(
          message("index ", id, " is out of bounds for dimension 0 with size ", allowed.end));
    }
  }
}

void validate_rowptr(const Cpu& cpu, const Csr& graph) {
  const Ids rowptr = graph.rowptr;
  const int64_t count = graph.targets + 1;
  if (rowptr.unchecked(0) != 0 || rowptr.unchecked(graph.targets) != graph.edges ||
      !is_ascending(cpu, rowptr, count)) {
    int64_t row = 0;
    while (!is_bad_offset(rowptr, row, count, graph.edges)) ++row;
    throw_bad_rowptr(row, rowptr.unchecked(row), graph.edges);
  }
}

void validate(const Cpu& cpu, const Csr& graph) {
  validate_rowptr(cpu, graph);
  validate_sources(cpu, graph.col, graph.edges, graph.sources);
}

void validate(const Cpu& cpu, const EdgeList& list) {
  validate_sources(cpu, list.source, list.edges, list.sources);
  const int64_t edge = first_outside(cpu, list.target, list.edges, list.targets);
  if (edge < list.edges) throw_bad_target(edge, list.target.unchecked(edge), list.targets);
}

}  // namespace frontgi
