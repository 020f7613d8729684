// Samples a hop of one relation in three steps. The threads count each target's edges, and then
// draw them. One thread numbers the new sources, in the order in which they first appear.

#include <cmath>
#include <limits>
#include <numeric>

#include "graph/errors.h"
#include "loading/draws.h"
#include "loading/key_table.h"
#include "loading/loading.h"

namespace frontgi {
namespace {

// A key is a node's id. In disjoint trees it also holds the tree, and then takes 64 bits.
template <class Key>
struct Numbered {
  Key key, number = 0;
};

void request(Ids ids, int64_t index) {
  __builtin_prefetch(ids.words + index * ids.step);
}

int64_t key_of(const SampledNodes& nodes, int64_t tree_from, int64_t id) {
  return nodes.trees.empty() ? id : nodes.trees[tree_from] << 31 | id;
}

// Chooses among the edges of one target.
class Chooser {
 public:
  Chooser(const NeighbourSampling& job, const Relation& relation, int64_t fan_out)
      : job_(job), relation_(relation), fan_out_(fan_out) {}

  // Those that the target's tree may see. Nothing if the graph is malformed there.
  std::optional<Range> candidates(const SampledNodes& targets, int64_t at) const {
    const Csr& graph = relation_.graph;
    const int64_t id = targets.ids[at];
    Range edges{graph.rowptr.unchecked(id), graph.rowptr.unchecked(id + 1)};
    if (edges.begin < 0 || edges.size() < 0 || edges.end > graph.edges) return std::nullopt;
    if (!relation_.source_times && !relation_.edge_times) return edges;
    edges.end = first_where(edges, [&](int64_t edge) {
      const int64_t source = std::clamp<int64_t>(graph.col.unchecked(edge), 0, graph.sources - 1);
      return (relation_.edge_times ? relation_.edge_times[edge] : relation_.source_times[source]) >
             job_.deadlines[targets.trees[at]];
    });
    if (job_.takes_latest && fan_out_ >= 0)
      edges.begin = std::max(edges.begin, edges.end - fan_out_);
    return edges;
  }

  int64_t count(Range edges) const {
    if (takes_all(edges)) return edges.size();
    int64_t possible = edges.size();
    if (const double* const weights = relation_.weights)
      possible = std::count_if(weights + edges.begin, weights + edges.end, is_positive);
    return job_.replaces && possible > 0 ? fan_out_ : std::min(possible, fan_out_);
  }

  // `scratch` has a number for each candidate, unless the draws are few and uniform.
  void choose(Range edges, std::span<int64_t> chosen, Draws draws, double* scratch) const {
    if (takes_all(edges)) return std::iota(chosen.begin(), chosen.end(), edges.begin);
    if (chosen.empty()) return;
    if (relation_.weights) {
      return job_.replaces ? by_cumulative_weight(edges, chosen, draws, scratch)
                           : by_earliest_clocks(edges, chosen, draws, scratch);
    }
    if (!job_.replaces && fan_out_ > kFewDraws) return by_one_pass(edges, chosen, draws);
    // Floyd's method: a repeated draw takes the last edge that has become possible.
    for (auto next = chosen.begin(); next < chosen.end(); ++next) {
      const int64_t end = job_.replaces ? edges.end : edges.end - (chosen.end() - next) + 1;
      *next = edges.begin + draws.below(end - edges.begin);
      if (!job_.replaces && std::count(chosen.begin(), next, *next)) *next = end - 1;
    }
  }

 private:
  // The most draws for which a search for repeats is faster than a pass over a usual row.
  static constexpr int64_t kFewDraws = 128;

  static bool is_positive(double weight) { return weight > 0; }

  bool takes_all(Range edges) const {
    return fan_out_ < 0 || (!job_.replaces && fan_out_ >= edges.size());
  }

  static void by_one_pass(Range edges, std::span<int64_t> chosen, Draws draws) {
    auto next = chosen.begin();
    for (int64_t edge = edges.begin; next < chosen.end(); ++edge)
      if (int64_t(draws.below(edges.end - edge)) < chosen.end() - next) *next++ = edge;
  }

  void by_cumulative_weight(Range edges, std::span<int64_t> chosen, Draws draws,
                            double* sums) const {
    double* const end =
        std::partial_sum(relation_.weights + edges.begin, relation_.weights + edges.end, sums);
    for (int64_t& edge : chosen) {
      const double drawn =
          std::max(draws.share() * end[-1], std::numeric_limits<double>::denorm_min());
      edge = edges.begin + (std::lower_bound(sums, end - 1, drawn) - sums);
    }
  }

  // Each edge rings after an exponential time, at the rate of its weight (Efraimidis and Spirakis).
  void by_earliest_clocks(Range edges, std::span<int64_t> chosen, Draws draws,
                          double* times) const {
    const auto is_earlier = [&](int64_t a, int64_t b) {
      return times[a - edges.begin] < times[b - edges.begin];
    };
    auto end = chosen.begin();
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
      if (!is_positive(relation_.weights[edge])) continue;
      times[edge - edges.begin] = -std::log(draws.share()) / relation_.weights[edge];
      if (end == chosen.end()) {
        if (!is_earlier(edge, chosen[0])) continue;
        std::pop_heap(chosen.begin(), end--, is_earlier);
      }
      *end++ = edge;
      std::push_heap(chosen.begin(), end, is_earlier);
    }
  }

  const NeighbourSampling& job_;
  const Relation& relation_;
  const int64_t fan_out_;
};

template <class Key>
class Sampler {
 public:
  using Entry = Numbered<Key>;

  Sampler(const Cpu& cpu, const NeighbourSampling& job, std::vector<SampledNodes>& nodes)
      : cpu_(cpu), job_(job), nodes_(nodes), tables_(nodes.size()) {
    for (size_t type = 0; type < nodes.size(); ++type) {
      const SampledNodes& seeds = nodes[type];
      tables_[type].reserve(seeds.ids.size());
      for (int64_t at = std::ssize(seeds.ids) - 1; at >= 0;
           --at) {  // a repeated seed keeps its first place
        const int64_t key = key_of(seeds, at, seeds.ids[at]);
        tables_[type].place_of(key) = {Key(key), Key(at)};
      }
    }
  }

  void add_hop(const Relation& relation, int64_t fan_out, Range frontier, Draws draws,
               SampledEdges& out) {
    const int64_t first = out.places.size();
    draw(relation, fan_out, frontier, draws, out);
    number_sources(relation, {first, std::ssize(out.places)}, out);
    out.by_hop.push_back(out.places.size() - first);
  }

  SampledEdges induced(const Relation& relation) const {
    SampledEdges out;
    const SampledNodes& targets = nodes_[relation.target_type];
    for (int64_t at = 0; at < std::ssize(targets.ids); ++at) {
      const Range edges = checked(Chooser(job_, relation, -1).candidates(targets, at));
      for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
        const int64_t source = relation.graph.col.unchecked(edge);
        if (source < 0 || source >= relation.graph.sources)
          throw_bad_source(edge, source, relation.graph.sources);
        if (const Entry found = tables_[relation.source_type].place_of(source); found.key == source)
          out.sources.push_back(found.number), out.targets.push_back(at),
              out.places.push_back(edge);
      }
    }
    return out;
  }

 private:
  static Range checked(std::optional<Range> edges) {
    if (!edges)
      throw std::invalid_argument("the graph's colptr must rise from 0 to its edge count");
    return *edges;
  }

  // Leaves the sources' own ids in `out`.
  void draw(const Relation& relation, int64_t fan_out, Range frontier, Draws draws,
            SampledEdges& out) const {
    const SampledNodes& targets = nodes_[relation.target_type];
    const Chooser chooser(job_, relation, fan_out);
    Team team = cpu_.team(frontier.size() * 40.0 * (fan_out < 0 ? 16 : 1 + fan_out));
    const auto for_each_target = [&](const auto& visit) {
      team.run([&](Worker& worker) {
        worker.share(team.task_count(), [&](int64_t task) {
          const Range part = Range{0, frontier.size()}.part(task, team.task_count());
          for (int64_t at = part.begin; at < part.end; ++at) visit(worker, at);
        });
      });
    };

    std::vector<std::optional<Range>> candidates(frontier.size());
    std::vector<int64_t> ends(frontier.size() + 1, out.places.size());
    for_each_target([&](const Worker&, int64_t at) {
      request(relation.graph.rowptr,
              targets.ids[std::min(frontier.begin + at + kKeysAhead, frontier.end - 1)]);
      candidates[at] = chooser.candidates(targets, frontier.begin + at);
      ends[at + 1] = chooser.count(candidates[at].value_or(Range{}));
    });
    int64_t longest = 0;
    for (int64_t at = 0; at < frontier.size(); ++at) {
      longest = std::max(longest, checked(candidates[at]).size());
      if ((ends[at + 1] += ends[at]) > kMaxCount) {
        throw std::invalid_argument(
            message("num_neighbors gives a batch more edges than the limit of ", kMaxCount));
      }
    }

    for (auto* each : {&out.sources, &out.targets, &out.places}) each->resize(ends.back());
    const PerWorker<double> scratch(team, relation.weights ? longest : 0);
    for_each_target([&](const Worker& worker, int64_t at) {
      const std::span chosen(out.places.data() + ends[at], out.places.data() + ends[at + 1]);
      chooser.choose(*candidates[at], chosen, draws.of(at), scratch.of(worker));
      std::fill_n(out.targets.data() + ends[at], chosen.size(), frontier.begin + at);
    });
    team.share(team.size(), [&](int64_t task) {
      const Range part = Range{ends[0], ends.back()}.part(task, team.size());
      for (int64_t at = part.begin; at < part.end; ++at) {
        request(relation.graph.col, out.places[std::min(at + 4 * kKeysAhead, part.end - 1)]);
        out.sources[at] = relation.graph.col.unchecked(out.places[at]);
      }
    });
  }

  void number_sources(const Relation& relation, Range added, SampledEdges& out) {
    SampledNodes& sources = nodes_[relation.source_type];
    const SampledNodes& targets = nodes_[relation.target_type];
    KeyTable<Entry>& table = tables_[relation.source_type];
    const int64_t possible = job_.is_disjoint ? added.size() : relation.graph.sources;
    table.reserve(sources.ids.size() + std::min(added.size(), possible));
    const auto key_at = [&](int64_t at) {
      return Key(key_of(targets, out.targets[at], out.sources[at]));
    };
    // Each source is written as if it were new, since a branch on that could not be predicted.
    int64_t count = sources.ids.size();
    sources.ids.resize(count + added.size());
    if (job_.is_disjoint) sources.trees.resize(sources.ids.size());
    for (int64_t at = added.begin; at < added.end; ++at) {
      const int64_t id = out.sources[at];
      if (id < 0 || id >= relation.graph.sources)
        throw_bad_source(out.places[at], id, relation.graph.sources);
      table.request(key_at(std::min(at + kKeysAhead, added.end - 1)));
      Entry& entry = table.place_of(key_at(at));
      const Key is_new = entry.key == table.kFree;
      entry = {key_at(at), Key(entry.number + is_new * count)};
      sources.ids[count] = id;
      if (job_.is_disjoint) sources.trees[count] = targets.trees[out.targets[at]];
      out.sources[at] = entry.number;
      count += is_new;
    }
    sources.ids.resize(count);
    if (job_.is_disjoint) sources.trees.resize(count);
  }

  const Cpu& cpu_;
  const NeighbourSampling& job_;
  std::vector<SampledNodes>& nodes_;
  std::vector<KeyTable<Entry>> tables_;  // by type
};

template <class Key>
std::vector<SampledEdges> sample_hops(const Cpu& cpu, const NeighbourSampling& job,
                                      std::vector<SampledNodes>& nodes) {
  Sampler<Key> sampler(cpu, job, nodes);
  std::vector<SampledEdges> edges(job.relations.size());
  std::vector<Range> frontiers(nodes.size());
  for (int64_t hop = 0; hop <= job.hops; ++hop) {
    for (size_t type = 0; type < nodes.size(); ++type) {
      frontiers[type] = {frontiers[type].end, std::ssize(nodes[type].ids)};
      nodes[type].by_hop.push_back(frontiers[type].size());
    }
    for (size_t at = 0; at < edges.size() && hop < job.hops; ++at) {
      const Relation& relation = job.relations[at];
      sampler.add_hop(relation, relation.fan_outs[hop], frontiers[relation.target_type],
                      Draws(job.key).of(hop).of(at), edges[at]);
    }
  }
  for (size_t at = 0; at < edges.size() && job.is_induced; ++at)
    edges[at] = sampler.induced(job.relations[at]);
  return edges;
}

}  // namespace

std::vector<SampledEdges> sample_neighbours(const Cpu& cpu, const NeighbourSampling& job,
                                            std::vector<SampledNodes>& nodes) {
  return job.is_disjoint ? sample_hops<int64_t>(cpu, job, nodes)
                         : sample_hops<int32_t>(cpu, job, nodes);
}

}  // namespace frontgi
