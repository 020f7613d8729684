// The uses of a padded [queries, k] table of neighbours.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "graph/errors.h"
#include "programs/aggregation_jobs.h"
#include "programs/knn_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {
namespace {

void validate(const Cpu& cpu, Matrix<const int64_t> index, int64_t sources) {
  Team team = cpu.team(1.0 * index.rows * index.width);
  std::vector<int64_t> first_bad(team.size(), index.rows);
  team.share(team.size(), [&](int64_t task) {
    const Range rows = Range{0, index.rows}.part(task, team.size());
    for (int64_t row = rows.end - 1; row >= rows.begin; --row) {
      bool bad = false;
      for (const int64_t source : std::span(index[row], index.width)) bad |= source >= sources;
      if (bad) first_bad[task] = row;
    }
  });
  const int64_t row = std::ranges::min(first_bad);
  if (row == index.rows) return;
  const int64_t* const bad = std::find_if(index[row], index[row] + index.width,
                                          [&](int64_t source) { return source >= sources; });
  throw_bad_source(row * index.width + (bad - index[row]), *bad, sources);
}

}  // namespace

void exclusive_sum(const Cpu&, int64_t* values, int64_t count) {
  std::exclusive_scan(values, values + count, values, int64_t{0});
}

void list_edges(const Cpu& cpu, Matrix<const int64_t> table, int64_t* neighbour, int64_t* query) {
  Team team = cpu.team(2.0 * table.rows * table.width);
  const int64_t tasks = team.size();
  std::vector<int64_t> start(tasks + 1);
  const auto for_each_row = [&](int64_t task, const auto& visit) {
    const Range rows = Range{0, table.rows}.part(task, tasks);
    for (int64_t row = rows.begin; row < rows.end; ++row)
      visit(row, table[row], unpadded_length(table[row], table.width));
  };
  team.run([&](Worker& worker) {
    worker.share(tasks - 1, [&](int64_t task) {
      int64_t edges = 0;
      for_each_row(task, [&](int64_t, const int64_t*, int64_t count) { edges += count; });
      start[task + 1] = edges;
    });
    worker.once([&] { std::partial_sum(start.begin(), start.end(), start.begin()); });
    worker.share(tasks, [&](int64_t task) {
      int64_t edge = start[task];
      for_each_row(task, [&](int64_t row, const int64_t* found, int64_t count) {
        std::copy_n(found, count, neighbour + edge);
        std::fill_n(query + edge, count, row);
        edge += count;
      });
    });
  });
}

void neighbour_col(const Cpu& cpu, Matrix<const int64_t> index, int64_t sources, int32_t* col) {
  validate(cpu, index, sources);
  Team team = cpu.team(1.0 * index.rows * index.width);
  team.share(team.size(), [&](int64_t task) {
    const Range rows = Range{0, index.rows}.part(task, team.size());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      std::transform(index[row], index[row] + index.width, col + row * index.width,
                     [&](int64_t source) { return source < 0 ? sources : source; });
    }
  });
}

template <class T>
void gravnet_reduce(const Cpu& cpu, const GravNetReduction<T>& job) {
  validate(cpu, job.index, job.h.rows);
  const int64_t rows = job.index.rows, k = job.index.width;
  const Buffer<int32_t> rowptr(rows + 1), col(rows * k);
  const Buffer<Real<T>> weight(rows * k);
  rowptr[0] = 0;
  Team team = cpu.team(15.0 * rows * k);
  team.share(team.task_count(), [&](int64_t task) {
    const Range part = Range{0, rows}.part(task, team.task_count());
    for (int64_t row = part.begin; row < part.end; ++row) {
      for (int64_t column = 0; column < k; ++column)
        job.list_edge(row, column, col.data(), weight.data());
      rowptr[row + 1] = (row + 1) * k;
    }
  });
  mean_and_max(cpu, MeanAndMax<T>{job.graph(rowptr.data(), col.data()), job.h, weight.data()},
               Sink<T>{job.out, job.winner});
}

#define FRONTGI_INSTANTIATE(T) template void gravnet_reduce(const Cpu&, const GravNetReduction<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
