// What a loader does for each batch. All of it runs on the CPU.
#pragma once

#include <span>
#include <vector>

#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// The edges of one type, by target.
struct Relation {
  int64_t source_type, target_type;
  Csr graph;
  std::span<const int64_t> fan_outs;  // for each hop; -1 takes all
  const double* weights = nullptr;
  // Either may be absent. Each row is sorted by them.
  const int64_t *source_times = nullptr, *edge_times = nullptr;
};

// One type's nodes. They start as its seeds.
struct SampledNodes {
  std::vector<int64_t> ids;
  std::vector<int64_t> trees;  // if they are disjoint: the seed that led to each
  std::vector<int64_t> by_hop = {};
};

struct SampledEdges {
  std::vector<int64_t> sources, targets;  // among the sampled nodes
  std::vector<int64_t> places;            // in the relation's graph
  std::vector<int64_t> by_hop;
};

struct NeighbourSampling {
  std::vector<Relation> relations;
  int64_t hops;
  bool replaces, is_disjoint, takes_latest;
  bool is_induced;                     // every edge between the sampled nodes is kept
  std::span<const int64_t> deadlines;  // by tree: the latest time that it may see
  uint64_t key;
};

std::vector<SampledEdges> sample_neighbours(const Cpu& cpu, const NeighbourSampling& job,
                                            std::vector<SampledNodes>& nodes);

// Copies the rows that the ids name. The matrices' widths are in bytes.
void gather_rows(const Cpu& cpu, Matrix<const char> from, Ids ids, Matrix<char> to);

struct NegativeSampling {
  EdgeList edges;
  bool allows_loops, is_undirected;
  int64_t wanted;
  uint64_t key;
};

// Distinct pairs that are no edges, each as source * targets + target. There are fewer than wanted
// only if no more exist.
std::vector<int64_t> sample_negatives(const Cpu& cpu, const NegativeSampling& job);

}  // namespace frontgi
