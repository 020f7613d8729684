// A stable radix sort of the edges by key. Nothing here waits for the GPU.

#include "cuda/graph/checked_csr.h"
#include "cuda/kernels.h"

namespace frontgi::gpu {
namespace {

struct Pairs {
  uint32_t* key;
  int32_t* value;
  int32_t* origin;  // may be null

  __device__ void set(int64_t edge, uint32_t edge_key, int32_t edge_value) const {
    key[edge] = edge_key;
    value[edge] = edge_value;
    if (origin) origin[edge] = edge;
  }
};

__global__ void pairs_of_list(EdgeList list, Pairs pairs) {
  const int64_t edge = thread_index();
  if (edge >= list.edges) return;
  const RawId source = RawId::at(list.source, edge), target = RawId::at(list.target, edge);
  require_sources(source.is_below(list.sources));
  assert_on_device(target.is_below(list.targets),
                   "an edge of the graph has a target index that is out of range");
  pairs.set(edge, target.low, source.low);
}

__global__ void pairs_of_csr(Csr graph, Pairs pairs) {
  const int64_t index = thread_index();
  if (index <= graph.targets)
    require_rowptr(!is_bad_offset(graph.rowptr, index, graph.targets + 1, graph.edges));
  if (index < graph.edges) pairs.set(index, checked_source(graph, index), graph.row_of(index));
}

// Where the origins were sorted, the values follow them here.
__global__ void write_csr(const uint32_t* sorted_keys, const int32_t* values, int64_t keys,
                          int64_t edges, CsrOutput out) {
  const int64_t index = thread_index();
  if (index <= keys) out.rowptr[index] = count_below(sorted_keys, edges, index);
  if (index < edges && out.origin) out.col[index] = values[out.origin[index]];
}

template <class ListPairs>
void sort_edges(const Gpu& gpu, int64_t keys, int64_t edges, CsrOutput out,
                const ListPairs& list_pairs) {
  const DeviceBuffer<uint32_t> key(gpu, edges), sorted(gpu, edges);
  const DeviceBuffer<int32_t> value(gpu, edges), origin(gpu, out.origin ? edges : 0);
  list_pairs(Pairs{key.data(), value.data(), origin.data()});
  if (edges > 0) {
    sort_pairs(gpu, key.data(), sorted.data(), out.origin ? origin.data() : value.data(),
               out.origin ? out.origin : out.col, edges,
               std::bit_width(static_cast<uint64_t>(std::max<int64_t>(keys - 1, 1))));
  }
  FRONTGI_LAUNCH(gpu, Grid::of_threads(std::max(keys + 1, edges)), write_csr, sorted.data(),
                 value.data(), keys, edges, out);
}

}  // namespace

void build_csr(const Gpu& gpu, const EdgeList& list, CsrOutput out) {
  sort_edges(gpu, list.targets, list.edges, out, [&](Pairs pairs) {
    FRONTGI_LAUNCH(gpu, Grid::of_threads(list.edges), pairs_of_list, list, pairs);
  });
}

void transpose_csr(const Gpu& gpu, const Csr& graph, CsrOutput out) {
  sort_edges(gpu, graph.sources, graph.edges, out, [&](Pairs pairs) {
    FRONTGI_LAUNCH(gpu, Grid::of_threads(std::max(graph.targets + 1, graph.edges)), pairs_of_csr,
                   graph, pairs);
  });
}

}  // namespace frontgi::gpu
