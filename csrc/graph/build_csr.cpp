#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/validate.h"

namespace frontgi {
namespace {

constexpr double kCyclesPerEdge = 8;

struct SortJob {
  Ids key;
  int64_t keys, edges;
  CsrOutput out;
};

// The short cut for keys that already ascend: no edge moves.
template <class ForEachValue>
void copy_sorted(Team& team, const SortJob& job, const ForEachValue& for_each_value) {
  const int64_t tasks = team.task_count();
  team.share(tasks, [&](int64_t task) {
    const Range edges = Range{0, job.edges}.part(task, tasks);
    int64_t row = edges.begin == 0 ? 0 : job.key[edges.begin - 1] + 1;
    for_each_value(edges, [&](int64_t edge, int32_t value) {
      while (row <= job.key[edge]) job.out.rowptr[row++] = edge;
      job.out.col[edge] = value;
      if (job.out.origin) job.out.origin[edge] = edge;
    });
    if (task == tasks - 1)
      std::fill(job.out.rowptr + row, job.out.rowptr + job.keys + 1, job.edges);
  });
}

// Each chunk of the edges counts its own keys, so it later scatters without atomics, in order.
template <class ForEachValue>
void counting_sort(Team& team, const SortJob& job, const ForEachValue& for_each_value) {
  // At most four counters per edge keeps the memory O(edges + nodes) on any number of threads.
  const int64_t chunks = std::clamp<int64_t>(4 * job.edges / (job.keys + 1), 1, team.size());
  const Buffer<int32_t> storage(chunks * job.keys);
  const Matrix<int32_t> cursor{storage.data(), chunks, job.keys, job.keys};
  const auto edges_of = [&](int64_t chunk) { return Range{0, job.edges}.part(chunk, chunks); };
  const int64_t spans = team.size();
  const auto keys_of = [&](int64_t span) { return Range{0, job.keys}.part(span, spans); };
  std::vector<int32_t> span_start(spans + 1);

  team.run([&](Worker& worker) {
    worker.share(chunks, [&](int64_t chunk) {
      int32_t* const count = cursor[chunk];
      std::fill_n(count, job.keys, 0);
      const Range edges = edges_of(chunk);
      for (int64_t edge = edges.begin; edge < edges.end; ++edge) ++count[job.key[edge]];
    });
    worker.share(spans, [&](int64_t span) {
      const Range keys = keys_of(span);
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        span_start[span + 1] += std::reduce(cursor[chunk] + keys.begin, cursor[chunk] + keys.end);
      }
    });
    worker.once(
        [&] { std::partial_sum(span_start.begin(), span_start.end(), span_start.begin()); });
    worker.share(spans, [&](int64_t span) {
      int32_t position = span_start[span];
      const Range keys = keys_of(span);
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        job.out.rowptr[key] = position;
        for (int64_t chunk = 0; chunk < chunks; ++chunk) {
          position += std::exchange(cursor[chunk][key], position);
        }
      }
    });
    worker.share(chunks, [&](int64_t chunk) {
      int32_t* const next = cursor[chunk];
      for_each_value(edges_of(chunk), [&](int64_t edge, int32_t value) {
        const int32_t position = next[job.key[edge]]++;
        job.out.col[position] = value;
        if (job.out.origin) job.out.origin[position] = edge;
      });
    });
  });
  job.out.rowptr[job.keys] = job.edges;
}

// for_each_value(edges, emit) calls emit(edge, value) in order; the values become `col`.
template <class ForEachValue>
void sort_by_key(const Cpu& cpu, const SortJob& job, const ForEachValue& for_each_value) {
  Team team = cpu.team(kCyclesPerEdge * job.edges + job.keys);
  if (is_ascending(cpu, job.key, job.edges)) {
    copy_sorted(team, job, for_each_value);
  } else {
    counting_sort(team, job, for_each_value);
  }
}

}  // namespace

void build_csr(const Cpu& cpu, const EdgeList& list, CsrOutput out) {
  validate(cpu, list);
  sort_by_key(cpu, {list.target, list.targets, list.edges, out},
              [&](Range edges, const auto& emit) {
                for (int64_t edge = edges.begin; edge < edges.end; ++edge)
                  emit(edge, list.source[edge]);
              });
}

void transpose_csr(const Cpu& cpu, const Csr& graph, CsrOutput out) {
  validate(cpu, graph);
  sort_by_key(
      cpu, {graph.col, graph.sources, graph.edges, out}, [&](Range edges, const auto& emit) {
        for (int64_t edge = edges.begin, row = graph.row_of(edge); edge < edges.end; ++row) {
          const int64_t end = std::min<int64_t>(graph.rowptr[row + 1], edges.end);
          for (; edge < end; ++edge) emit(edge, row);
        }
      });
}

}  // namespace frontgi
