// A stable radix sort of the edges by key, skipped if the keys already ascend.

#include "cuda/kernels.h"
#include "cuda/runtime/device.h"
#include "graph/errors.h"

namespace frontgi::gpu {
namespace {

// The first index of each kind of fault, or kNone.
struct Findings {
  uint32_t bad_rowptr, bad_source, bad_target, first_descent;
};

struct Pairs {
  uint32_t* key;
  int32_t* value;
  int32_t* origin;  // may be null
};

// Reading first spares the atomic where nearly every edge would make it.
__device__ void note(uint32_t* first, int64_t index) {
  if (index < *first) atomicMin(first, static_cast<uint32_t>(index));
}

__device__ bool is_outside(Ids ids, int64_t index, int64_t limit) {
  return static_cast<uint64_t>(ids.unchecked(index)) >= static_cast<uint64_t>(limit);
}

__device__ void list_pair(Pairs pairs, int64_t edge, Ids keys, int32_t value, Findings* findings) {
  pairs.key[edge] = keys[edge];
  pairs.value[edge] = value;
  if (pairs.origin) pairs.origin[edge] = edge;
  if (edge > 0 && keys[edge] < keys[edge - 1]) note(&findings->first_descent, edge);
}

__global__ void pairs_of_list(EdgeList list, Pairs pairs, Findings* findings) {
  const int64_t edge = thread_index();
  if (edge >= list.edges) return;
  if (is_outside(list.source, edge, list.sources)) note(&findings->bad_source, edge);
  if (is_outside(list.target, edge, list.targets)) note(&findings->bad_target, edge);
  list_pair(pairs, edge, list.target, list.source[edge], findings);
}

__global__ void pairs_of_csr(Csr graph, Pairs pairs, Findings* findings) {
  const int64_t index = thread_index();
  if (index <= graph.targets && is_bad_offset(graph.rowptr, index, graph.targets + 1, graph.edges))
    note(&findings->bad_rowptr, index);
  if (index >= graph.edges) return;
  if (is_outside(graph.col, index, graph.sources)) note(&findings->bad_source, index);
  list_pair(pairs, index, graph.col, graph.row_of(index), findings);
}

// `order` is null where the values are in place already.
__global__ void write_csr(const uint32_t* sorted_keys, const int32_t* values, const int32_t* order,
                          int64_t keys, int64_t edges, CsrOutput out) {
  const int64_t index = thread_index();
  if (index <= keys) out.rowptr[index] = count_below(sorted_keys, edges, index);
  if (index >= edges) return;
  if (values) out.col[index] = values[order ? order[index] : index];
  if (out.origin && !order) out.origin[index] = index;
}

class EdgeSort {
 public:
  EdgeSort(const Gpu& gpu, int64_t keys, int64_t edges, CsrOutput out)
      : gpu_(gpu),
        keys_(keys),
        edges_(edges),
        out_(out),
        key_(gpu, edges),
        value_(gpu, edges),
        origin_(gpu, out.origin ? edges : 0),
        findings_(gpu, 1) {
    fill_bytes(gpu, findings_.data(), 0xff, sizeof(Findings));
  }

  Pairs pairs() const { return {key_.data(), value_.data(), origin_.data()}; }
  Findings* findings() const { return findings_.data(); }

  void finish(const Findings& found) const {
    const Grid grid = Grid::of_threads(std::max(keys_ + 1, edges_));
    if (found.first_descent == kNone)
      return FRONTGI_LAUNCH(gpu_, grid, write_csr, key_.data(), value_.data(), nullptr, keys_,
                            edges_, out_);

    const DeviceBuffer<uint32_t> sorted(gpu_, edges_);
    const int bits = std::bit_width(static_cast<uint64_t>(keys_ - 1));
    sort_pairs(gpu_, key_.data(), sorted.data(), out_.origin ? origin_.data() : value_.data(),
               out_.origin ? out_.origin : out_.col, edges_, bits);
    FRONTGI_LAUNCH(gpu_, grid, write_csr, sorted.data(), out_.origin ? value_.data() : nullptr,
                   out_.origin, keys_, edges_, out_);
  }

 private:
  const Gpu& gpu_;
  const int64_t keys_, edges_;
  const CsrOutput out_;
  const DeviceBuffer<uint32_t> key_;
  const DeviceBuffer<int32_t> value_, origin_;
  const DeviceBuffer<Findings> findings_;
};

int64_t read_id(const Gpu& gpu, Ids ids, int64_t index) {
  return ids.step == 1 ? read_back(gpu, ids.words + index)
                       : read_back(gpu, reinterpret_cast<const int64_t*>(ids.words) + index);
}

}  // namespace

void build_csr(const Gpu& gpu, const EdgeList& list, CsrOutput out) {
  const EdgeSort sort(gpu, list.targets, list.edges, out);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(list.edges), pairs_of_list, list, sort.pairs(),
                 sort.findings());
  const Findings found = read_back(gpu, sort.findings());
  if (found.bad_source != kNone)
    throw_bad_source(found.bad_source, read_id(gpu, list.source, found.bad_source), list.sources);
  if (found.bad_target != kNone)
    throw_bad_target(found.bad_target, read_id(gpu, list.target, found.bad_target), list.targets);
  sort.finish(found);
}

void transpose_csr(const Gpu& gpu, const Csr& graph, CsrOutput out) {
  const EdgeSort sort(gpu, graph.sources, graph.edges, out);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(std::max(graph.targets + 1, graph.edges)), pairs_of_csr,
                 graph, sort.pairs(), sort.findings());
  const Findings found = read_back(gpu, sort.findings());
  if (found.bad_rowptr != kNone)
    throw_bad_rowptr(found.bad_rowptr, read_id(gpu, graph.rowptr, found.bad_rowptr), graph.edges);
  if (found.bad_source != kNone)
    throw_bad_source(found.bad_source, read_id(gpu, graph.col, found.bad_source), graph.sources);
  sort.finish(found);
}

}  // namespace frontgi::gpu
