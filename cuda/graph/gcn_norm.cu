// Loops are found by a thread per edge, so a hub costs no more than any other edges.

#include "cuda/graph/checked_csr.h"
#include "programs/aggregation_jobs.h"
#include "programs/graph_jobs.h"

namespace frontgi::gpu {
namespace {

// A node's stored self loops. All fields are zero if it has none.
struct StoredLoops {
  uint32_t count, complement_of_first, last;
};

__global__ void find_loops(Csr graph, StoredLoops* loops) {
  const int64_t edge = thread_index();
  if (edge >= graph.edges) return;
  const uint32_t source = checked_source(graph, edge);
  if (edge < graph.rowptr[source] || edge >= graph.rowptr[source + 1]) return;
  atomicAdd(&loops[source].count, 1u);
  atomicMax(&loops[source].complement_of_first, ~static_cast<uint32_t>(edge));
  atomicMax(&loops[source].last, static_cast<uint32_t>(edge));
}

template <class R>
__device__ R inverse_root(R degree) {
  return degree == 0 ? 0 : 1 / std::sqrt(degree);
}

template <class R>
__device__ R weight_of_loop(const GcnNorm<R>& job, int64_t node, StoredLoops stored) {
  if (stored.count == 0) return job.fill;
  if (job.loops == Loops::kKeep) return job.edge_weight ? job.edge_weight[stored.last] : 1;
  if (!job.edge_weight) return job.fill + stored.count;
  R weight = job.fill;
  for (int64_t edge = ~stored.complement_of_first; edge <= stored.last; ++edge) {
    if (job.graph.col[edge] == node) weight += job.edge_weight[edge];
  }
  return weight;
}

// Without weights this is the whole job. With them, the degrees are an aggregation of `one`.
template <class R>
__global__ void weigh_nodes(GcnNorm<R> job, const StoredLoops* loops, R* one) {
  const int64_t node = thread_index();
  if (node >= job.graph.targets) return;
  const EdgeRange edges = checked_edges(job.graph, node);
  R degree = edges.size();
  if (loops) {
    job.loop_weight[node] = weight_of_loop(job, node, loops[node]);
    degree = (edges.size() - loops[node].count) + job.loop_weight[node];
  }
  job.scale[node] = inverse_root(degree);
  if (one && node == 0) *one = 1;
}

template <class R>
__global__ void invert_degrees(R* scale, int64_t nodes) {
  if (thread_index() < nodes) scale[thread_index()] = inverse_root(scale[thread_index()]);
}

}  // namespace

template <class R>
void gcn_norm(const Gpu& gpu, const GcnNorm<R>& job) {
  const int64_t nodes = job.graph.targets;
  if (nodes == 0) return;
  const bool replaces_loops = job.loops != Loops::kAsStored;
  const DeviceBuffer<StoredLoops> loops(gpu, replaces_loops ? nodes : 0);
  const DeviceBuffer<R> one(gpu, job.edge_weight ? 1 : 0);
  if (replaces_loops) {
    fill_bytes(gpu, loops.data(), 0, nodes * sizeof(StoredLoops));
    FRONTGI_LAUNCH(gpu, Grid::of_threads(job.graph.edges), find_loops, job.graph, loops.data());
  }
  FRONTGI_LAUNCH(gpu, Grid::of_threads(nodes), weigh_nodes<R>, job, loops.data(), one.data());
  if (!job.edge_weight) return;

  const Aggregation<R> degrees{.graph = job.graph,
                               .x = {one.data(), nodes, 1, 0},
                               .edge_weight = job.edge_weight,
                               .loop_weight = replaces_loops ? job.loop_weight : nullptr};
  aggregate(gpu, degrees, Sink<R>{{job.scale, nodes, 1, 1}});
  FRONTGI_LAUNCH(gpu, Grid::of_threads(nodes), invert_degrees<R>, job.scale, nodes);
}

template void gcn_norm(const Gpu&, const GcnNorm<float>&);
template void gcn_norm(const Gpu&, const GcnNorm<double>&);

}  // namespace frontgi::gpu
