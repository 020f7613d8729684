// Draws pairs until enough are neither edges nor repeats. Where most draws would fail, it lists the
// free pairs instead, which are then no more than a few for each edge and each wanted pair.

#include "graph/validate.h"
#include "loading/draws.h"
#include "loading/key_table.h"
#include "loading/loading.h"

namespace frontgi {

std::vector<int64_t> sample_negatives(const Cpu& cpu, const NegativeSampling& job) {
  const EdgeList& edges = job.edges;
  validate(cpu, edges);
  const int64_t pairs = edges.sources * edges.targets, wanted = std::min(job.wanted, pairs);
  const auto key_of = [&](int64_t source, int64_t target) {
    if (job.is_undirected && source > target) std::swap(source, target);
    return source * edges.targets + target;
  };

  struct Pair {
    int64_t key;
  };
  KeyTable<Pair> taken;
  taken.reserve(edges.edges + wanted);
  const auto key_at = [&](int64_t edge) { return key_of(edges.source[edge], edges.target[edge]); };
  for (int64_t edge = 0; edge < edges.edges; ++edge) {
    taken.request(key_at(std::min(edge + kKeysAhead, edges.edges - 1)));
    taken.place_of(key_at(edge)).key = key_at(edge);
  }

  Draws draws(job.key);
  std::vector<int64_t> found;
  if (pairs / 8 <= edges.edges + wanted) {
    for (int64_t source = 0; source < edges.sources; ++source) {
      for (int64_t target = job.is_undirected ? source : 0; target < edges.targets; ++target) {
        const int64_t key = key_of(source, target);
        if ((job.allows_loops || source != target) && taken.place_of(key).key != key)
          found.push_back(key);
      }
    }
    const int64_t count = std::min(wanted, std::ssize(found));
    for (int64_t at = 0; at < count; ++at)
      std::swap(found[at], found[at + draws.below(found.size() - at)]);
    found.resize(count);
    return found;
  }

  found.reserve(wanted);
  while (std::ssize(found) < wanted) {
    int64_t keys[kKeysAhead], count = 0;
    for (int64_t draw = 0; draw < kKeysAhead; ++draw) {
      const int64_t source = draws.below(edges.sources), target = draws.below(edges.targets);
      taken.request(keys[count] = key_of(source, target));
      count += job.allows_loops || source != target;
    }
    for (int64_t at = 0; at < count && std::ssize(found) < wanted; ++at) {
      Pair& entry = taken.place_of(keys[at]);
      if (std::exchange(entry.key, keys[at]) == taken.kFree) found.push_back(keys[at]);
    }
  }
  return found;
}

}  // namespace frontgi
