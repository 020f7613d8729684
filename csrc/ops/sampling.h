// The operators of the neighbour loaders, and negative sampling.
#pragma once

#include <tuple>

#include "loading/loading.h"
#include "ops/build_csr.h"
#include "ops/on_cpu.h"

namespace frontgi::ops {

inline Tensor vector_tensor(const Tensor& like, const std::vector<int64_t>& values) {
  const Tensor made = allocate(like, {std::ssize(values)}, ScalarType::Long);
  std::ranges::copy(values, pointer<int64_t>(made));
  return made;
}

inline int64_t row_bytes(const Tensor& tensor) {
  int64_t bytes = tensor.element_size();
  for (int64_t axis = 1; axis < tensor.dim(); ++axis) bytes *= tensor.size(axis);
  return bytes;
}

// A checked vector's data, or null for an empty tensor, which stands for none.
template <class T>
const T* optional_vector(const char* name, const Tensor& tensor, ScalarType type, int64_t count) {
  if (tensor.numel() == 0) return nullptr;
  require(tensor.is_cpu() && tensor.scalar_type() == type && tensor.is_contiguous() &&
              tensor.dim() == 1 && tensor.numel() == count,
          name, " must be ", count, " adjacent elements of ", type, " on the CPU, but it is ",
          tensor.scalar_type(), " of shape ", Shape{tensor});
  return pointer<const T>(tensor);
}

// `seeds` and `counts` are by type of node, and `order` lists the types whose seeds begin the
// trees. For each relation, `ends` has the types of its sources and targets, `fan_outs` a number
// for each hop, and `graphs` its rowptr, col, weights, sources' times and edges' times.
//
// It gives each type's ids and trees, then each relation's sources, targets and places, and last
// all their counts by hop.
inline constexpr char kSampleNeighboursSchema[] =
    "_sample_neighbours(Tensor[] seeds, int[] counts, int[] order, Tensor deadlines, Tensor[] "
    "graphs, "
    "int[] ends, int[] fan_outs, int hops, bool replace, bool disjoint, bool latest, bool induced, "
    "int key) -> Tensor[]";

inline std::vector<Tensor> sample_neighbours_op(
    std::vector<Tensor> seeds, std::vector<int64_t> counts, std::vector<int64_t> order,
    Tensor deadlines, std::vector<Tensor> graphs, std::vector<int64_t> ends,
    std::vector<int64_t> fan_outs, int64_t hops, bool replace, bool disjoint, bool latest,
    bool induced, int64_t key) {
  const int64_t types = seeds.size(), relations = ends.size() / 2;
  const auto is_type = [&](int64_t type) { return type >= 0 && type < types; };
  require_value(std::ssize(counts) == types && std::ssize(graphs) == 5 * relations && hops >= 0 &&
                    hops <= kMaxCount && std::ssize(fan_outs) == hops * relations &&
                    std::ranges::all_of(ends, is_type) && std::ranges::all_of(order, is_type),
                "the lists do not fit each other");
  require_value(!(induced && disjoint), "an induced subgraph cannot be disjoint");
  require(deadlines.is_cpu(), "the seeds must be on the CPU");
  for (const int64_t fan_out : fan_outs) {
    require_value(fan_out >= -1 && fan_out <= kMaxCount, "num_neighbors has ", fan_out,
                  ", but each must be -1 for all, or a count of at most ", kMaxCount);
  }

  std::vector<SampledNodes> nodes(types);
  int64_t trees = 0;
  for (const int64_t type : order) {
    require_node_count("the graph", counts[type]);
    const Tensor own = id_vector("the seeds", seeds[type], deadlines);
    for (int64_t at = 0; at < own.size(0); ++at, ++trees) {
      const int64_t id = ids(own).unchecked(at);
      require<std::out_of_range>(id >= 0 && id < counts[type], "a seed is node ", id,
                                 ", but the graph has ", counts[type], " nodes");
      nodes[type].ids.push_back(id);
      if (disjoint) nodes[type].trees.push_back(trees);
    }
  }

  const auto* const times =
      optional_vector<int64_t>("the seeds' times", deadlines, ScalarType::Long, trees);
  NeighbourSampling job{
      {},           hops, replace, disjoint, latest, induced, {times, size_t(times ? trees : 0)},
      uint64_t(key)};
  std::vector<CsrArguments> checked;
  for (int64_t at = 0; at < relations; ++at) {
    const Tensor* const parts = &graphs[5 * at];
    const int64_t sources = counts[ends[2 * at]], targets = counts[ends[2 * at + 1]];
    require_node_count("the graph", sources);
    const Csr graph = checked.emplace_back(cpu_graph(parts[0], parts[1])).view(sources);
    require_value(graph.targets >= targets, "colptr has ", graph.targets, " nodes in place of ",
                  targets);
    const Relation& relation = job.relations.emplace_back(Relation{
        ends[2 * at], ends[2 * at + 1], graph, std::span(fan_outs).subspan(at * hops, hops),
        optional_vector<double>("weight_attr", parts[2], ScalarType::Double, graph.edges),
        optional_vector<int64_t>("time_attr", parts[3], ScalarType::Long, sources),
        optional_vector<int64_t>("time_attr", parts[4], ScalarType::Long, graph.edges)});
    require_value(
        !(relation.source_times || relation.edge_times) || trees == 0 || (times && disjoint),
        "temporal sampling needs a time for each seed");
  }

  const std::vector<SampledEdges> edges = sample_neighbours(calling_thread(), job, nodes);
  std::vector<Tensor> results;
  std::vector<int64_t> by_hop;
  const auto add = [&](const auto& sampled, const auto&... lists) {
    (results.push_back(vector_tensor(deadlines, lists)), ...);
    by_hop.insert(by_hop.end(), sampled.by_hop.begin(), sampled.by_hop.end());
  };
  for (const SampledNodes& each : nodes) add(each, each.ids, each.trees);
  for (const SampledEdges& each : edges) add(each, each.sources, each.targets, each.places);
  results.push_back(vector_tensor(deadlines, by_hop));
  return results;
}

inline constexpr char kGatherRowsSchema[] = "_gather_rows(Tensor x, Tensor index) -> Tensor";

inline Tensor gather_rows_op(Tensor x, Tensor index) {
  require(x.is_cpu() && x.dim() > 0 && x.is_contiguous(), "x must be contiguous rows on the CPU");
  index = id_vector("index", index, x);
  std::vector<int64_t> sizes = x.sizes().vec();
  const int64_t rows = node_count("x", x), bytes = row_bytes(x);
  sizes[0] = index.size(0);
  const Tensor out = allocate(x, sizes, x.scalar_type());
  gather_rows(calling_thread(), {pointer<const char>(x), rows, bytes, bytes}, ids(index),
              {pointer<char>(out), sizes[0], bytes, bytes});
  return out;
}

inline constexpr char kSampleNegativesSchema[] =
    "_sample_negatives(Tensor edge_index, int sources, int targets, bool loops, bool undirected, "
    "int wanted, int key) -> Tensor";

inline Tensor sample_negatives_op(Tensor edge_index, int64_t sources, int64_t targets, bool loops,
                                  bool undirected, int64_t wanted, int64_t key) {
  require(edge_index.is_cpu(), "edge_index must be on the CPU");
  require_node_count("num_nodes", sources);
  require_node_count("num_nodes", targets);
  require_value(!undirected || sources == targets, "a bipartite graph cannot be undirected");
  require_value(wanted >= 0 && std::min(wanted, sources * targets) <= kMaxCount,
                "num_neg_samples is ", wanted, ", but it must be from 0 to ", kMaxCount);
  const EdgeList edges = checked_edge_list(edge_index, sources, targets, false);
  const std::vector<int64_t> keys =
      sample_negatives(calling_thread(), {edges, loops, undirected, wanted, uint64_t(key)});
  const Tensor pairs = allocate(edge_index, {2, std::ssize(keys)}, ScalarType::Long);
  const Matrix<int64_t> rows = matrix<int64_t>(pairs);
  for (size_t at = 0; at < keys.size(); ++at)
    rows[0][at] = keys[at] / targets, rows[1][at] = keys[at] % targets;
  return pairs;
}

}  // namespace frontgi::ops
