// Converts a graph by two stable sorts: of its edges by target, and of the result by source. One
// block of threads does all of that for a small graph, and CUB sorts a large one.

#include "cuda/graph/block_sort.h"
#include "cuda/graph/checked_csr.h"
#include "programs/graph_jobs.h"

namespace frontgi::gpu {
namespace {

// The items that a thread takes: one of a grid's, or a share of a single block's.
struct Share {
  int64_t first, step;

  __device__ static Share of_grid() { return {thread_index(), int64_t{gridDim.x} * blockDim.x}; }

  template <class Visit>
  __device__ void each(int64_t count, const Visit& visit) const {
    FRONTGI_ROLLED
    for (int64_t index = first; index < count; index += step) visit(index);
  }
};

// Edges as the node that groups them, and the node at their other end.
struct Pairs {
  uint32_t* key;
  int32_t* value;

  FRONTGI_HOST_DEVICE Pairs swapped() const {
    return {reinterpret_cast<uint32_t*>(value), reinterpret_cast<int32_t*>(key)};
  }
};

FRONTGI_HOST_DEVICE Pairs pairs_in(int32_t* room, int64_t edges) {
  return {reinterpret_cast<uint32_t*>(room), room + edges};
}

FRONTGI_HOST_DEVICE int key_bits(int64_t keys) {
  int bits = 1;
  while (int64_t{1} << bits < keys) ++bits;
  return bits;
}

__device__ uint32_t checked_target(const Conversion& job, uint32_t edge) {
  if (job.rowptr) return job.as_csr().row_of(edge);
  const RawId target = RawId::at(job.list.target, edge);
  assert_on_device(target.is_below(job.list.targets),
                   "an edge of the graph has a target index that is out of range");
  return target.low;
}

__device__ void check_rowptr(const Conversion& job, Share share) {
  share.each(job.rowptr ? job.list.targets + 1 : 0, [&](int64_t row) {
    require_rowptr(!is_bad_offset(job.rowptr, row, job.list.targets + 1, job.list.edges));
  });
}

__device__ void read_pairs(const Conversion& job, Pairs pairs, Share share) {
  check_rowptr(job, share);
  share.each(job.list.edges, [&](int64_t edge) {
    pairs.key[edge] = checked_target(job, edge);
    pairs.value[edge] = checked_source(job.as_csr(), edge);
  });
}

// The rows and the tasks of sorted keys. The edge at index i is at position i + keys[i].
__device__ void write_rows(const uint32_t* keys, int64_t rows, int64_t edges, CsrOutput out,
                           Share share) {
  if (!out.rowptr) return;
  share.each(rows + 1, [&](int64_t row) { out.rowptr[row] = count_below(keys, edges, row); });
  const TaskSizes tasks = TaskSizes::of(rows, edges);
  share.each(tasks.count, [&](int64_t task) {
    const int64_t position = task * tasks.size;
    out.first_rows[task] =
        position - first_where({0, edges}, [&](int64_t i) { return i + keys[i] >= position; });
  });
}

// Takes six words of room for each edge. With `is_needed`, it does nothing unless that is set.
__global__ void __launch_bounds__(BlockSort::kThreads)
    convert_in_block(const __grid_constant__ Conversion job, int32_t* room,
                     const uint32_t* is_needed) {
  if (is_needed && !*is_needed) return;
  const int64_t edges = job.list.edges;
  const Share share{threadIdx.x, BlockSort::kThreads};
  const Pairs listed = pairs_in(room, edges), sorted = pairs_in(room + 2 * edges, edges);
  read_pairs(job, listed, share);
  FRONTGI_ROLLED
  for (int transposes = 0; transposes <= (job.by_source.rowptr != nullptr); ++transposes) {
    const Pairs from = transposes ? sorted.swapped() : listed, to = transposes ? listed : sorted;
    const CsrOutput& out = transposes ? job.by_source : job.by_target;
    const int64_t rows = transposes ? job.list.sources : job.list.targets;
    __syncthreads();
    const int32_t* const order = BlockSort(from.key, edges).order(key_bits(rows), room + 4 * edges);
    share.each(edges, [&](int64_t edge) {
      const int32_t origin = order ? order[edge] : edge;
      to.key[edge] = from.key[origin], to.value[edge] = from.value[origin];
      if (out.col) out.col[edge] = to.value[edge];
      if (out.origin) out.origin[edge] = origin;
    });
    __syncthreads();
    write_rows(to.key, rows, edges, out, share);
  }
}

void run_in_block(const Gpu& gpu, const Conversion& job, const uint32_t* is_needed) {
  const DeviceBuffer<int32_t> room(gpu, 6 * job.list.edges);
  FRONTGI_LAUNCH(gpu, (Grid{1, BlockSort::kThreads, sizeof(BlockSort::Counters)}), convert_in_block,
                 job, room.data(), is_needed);
}

// Each is nonzero if the list is out of that order. By source means by target within a source.
struct Disorder {
  uint32_t by_target, by_source;
};

__global__ void list_pairs(Conversion job, Pairs pairs, int32_t* indices, Disorder* disorder) {
  const int64_t edge = thread_index();
  read_pairs(job, pairs, Share::of_grid());
  if (edge >= job.list.edges) return;
  if (indices) indices[edge] = edge;
  if (!disorder || edge == 0) return;
  const Ids source = job.list.source, target = job.list.target;
  const bool falls = target[edge] < target[edge - 1];
  if (falls) raise_flag(&disorder->by_target);
  if (source[edge] < source[edge - 1] || (source[edge] == source[edge - 1] && falls))
    raise_flag(&disorder->by_source);
}

// What write_csr has to do about the edges themselves.
struct EdgeMoves {
  const int32_t* values = nullptr;    // to col, if the sort has not put them there
  bool follow_origin = false;         // or else they are in order
  const int32_t* inverted = nullptr;  // if they are in order, the inverse of this is their origin
};

__global__ void write_csr(const uint32_t* keys, int64_t rows, int64_t edges, EdgeMoves moves,
                          CsrOutput out) {
  const int64_t edge = thread_index();
  write_rows(keys, rows, edges, out, Share::of_grid());
  if (edge >= edges || !moves.values) return;
  out.col[edge] = moves.values[moves.follow_origin ? out.origin[edge] : edge];
  if (out.origin && !moves.follow_origin)
    out.origin[moves.inverted ? moves.inverted[edge] : edge] = edge;
}

void convert_by_sorting(const Gpu& gpu, const Conversion& job) {
  const int64_t edges = job.list.edges;
  const auto grid_for = [&](int64_t rows) { return Grid::of_threads(std::max(rows + 1, edges)); };
  const bool asks = job.may_wait && !job.rowptr, transposes = job.by_source.rowptr;
  const DeviceBuffer<int32_t> ids(gpu, job.ids ? 0 : 2 * edges),
      indices(gpu, job.by_target.origin || job.by_source.origin ? edges : 0);
  const DeviceBuffer<Disorder> found(gpu, asks);
  const Pairs listed = pairs_in(job.ids ? job.ids : ids.data(), edges);
  fill_bytes(gpu, found.data(), 0, asks * sizeof(Disorder));
  FRONTGI_LAUNCH(gpu, grid_for(job.rowptr ? job.list.targets : 0), list_pairs, job, listed,
                 indices.data(), found.data());
  const Disorder disorder = asks ? read_back(gpu, found.data()) : Disorder{!job.rowptr, true};

  const auto sort = [&](Pairs pairs, int64_t rows, CsrOutput out) {
    const DeviceBuffer<uint32_t> keys(gpu, edges);
    if (edges > 0) {
      sort_pairs(gpu, pairs.key, keys.data(), out.origin ? indices.data() : pairs.value,
                 out.origin ? out.origin : out.col, edges, key_bits(rows));
    }
    FRONTGI_LAUNCH(gpu, grid_for(rows), write_csr, keys.data(), rows, edges,
                   EdgeMoves{out.origin ? pairs.value : nullptr, true}, out);
    return keys;
  };
  const auto copy = [&](Pairs pairs, int64_t rows, CsrOutput out, const int32_t* inverted) {
    FRONTGI_LAUNCH(gpu, grid_for(rows), write_csr, pairs.key, rows, edges,
                   EdgeMoves{pairs.value, false, inverted}, out);
  };

  // A list that is by source is its own transpose, and the positions are the inverse of the
  // origins.
  CsrOutput by_target = job.by_target;
  const bool needs_origin = !disorder.by_source && job.by_source.origin && !by_target.origin;
  const DeviceBuffer<int32_t> origin(gpu, needs_origin ? edges : 0);
  if (needs_origin) by_target.origin = origin.data();

  DeviceBuffer<uint32_t> targets;
  Pairs sorted = listed;
  if (disorder.by_target) {
    targets = sort(listed, job.list.targets, by_target);
    sorted = {targets.data(), by_target.col};
  } else if (by_target.rowptr) {
    copy(listed, job.list.targets, by_target, nullptr);
  }
  if (transposes && disorder.by_source) {
    sort(sorted.swapped(), job.list.sources, job.by_source);
  } else if (transposes) {
    copy(listed.swapped(), job.list.sources, job.by_source, by_target.origin);
  }
}

__device__ void copy_csr(CsrOutput from, CsrOutput to, int64_t rows, int64_t edges, Share share) {
  if (!to.rowptr) return;
  share.each(rows + 1, [&](int64_t row) { to.rowptr[row] = from.rowptr[row]; });
  share.each(TaskSizes::of(rows, edges).count,
             [&](int64_t task) { to.first_rows[task] = from.first_rows[task]; });
  share.each(edges, [&](int64_t edge) {
    to.col[edge] = from.col[edge];
    if (to.origin) to.origin[edge] = from.origin[edge];
  });
}

__global__ void copy_and_compare(Conversion job, Conversion earlier, uint32_t* has_changed) {
  const Share share = Share::of_grid();
  const EdgeList& list = job.list;
  const Pairs then = pairs_in(earlier.ids, list.edges);
  bool differs = false;
  share.each(list.edges, [&](int64_t edge) {
    differs |= list.source.unchecked(edge) != then.value[edge];
    if (!job.rowptr) differs |= list.target.unchecked(edge) != then.key[edge];
  });
  share.each(job.rowptr ? list.targets + 1 : 0, [&](int64_t row) {
    differs |= job.rowptr.unchecked(row) != earlier.by_target.rowptr[row];
  });
  if (differs) raise_flag(has_changed);
  copy_csr(earlier.by_target, job.by_target, list.targets, list.edges, share);
  copy_csr(earlier.by_source, job.by_source, list.sources, list.edges, share);
}

}  // namespace

bool is_converted_in_one_launch(const Gpu& gpu, const EdgeList& list) {
  const int64_t most = gpu.limits.most_block_edges;
  return list.edges <= most && std::max(list.targets, list.sources) <= 2 * most;
}

void convert_graph(const Gpu& gpu, const Conversion& job) {
  if (is_converted_in_one_launch(gpu, job.list)) return run_in_block(gpu, job, nullptr);
  convert_by_sorting(gpu, job);
}

// The host does not learn whether the indices have changed, so CUB cannot sort only in that case.
// One block does, which is slow, and as rare as an edit that torch's version counter misses.
void convert_again(const Gpu& gpu, const Conversion& job, const Conversion& earlier) {
  const DeviceBuffer<uint32_t> has_changed(gpu, 1);
  fill_bytes(gpu, has_changed.data(), 0, sizeof(uint32_t));
  const int64_t items = std::max({job.list.edges, job.list.targets, job.list.sources});
  FRONTGI_LAUNCH(gpu, Grid::of_threads(items + 1), copy_and_compare, job, earlier,
                 has_changed.data());
  run_in_block(gpu, job, has_changed.data());
}

void build_csr(const Gpu& gpu, const EdgeList& list, CsrOutput out) {
  convert_graph(gpu, {.list = list, .by_target = out});
}

void transpose_csr(const Gpu& gpu, const Csr& graph, CsrOutput out) {
  convert_graph(gpu, {.list = {graph.col, {}, graph.targets, graph.sources, graph.edges},
                      .rowptr = graph.rowptr,
                      .by_source = out});
}

}  // namespace frontgi::gpu
