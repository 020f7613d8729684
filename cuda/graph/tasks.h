// Where each task of programs/graph_tasks.h begins.
#pragma once

#include "cuda/graph/checked_csr.h"

namespace frontgi::gpu {

// A point on the way through a graph: the next edge, and the next row to end.
struct Position {
  uint32_t row, edge;
};

// A graph with 32-bit indices, and its tasks.
struct Tasks : TaskSizes {
  static constexpr uint32_t kUncut = ~0u;

  const uint32_t *rowptr, *col, *first_rows;  // the last may be null, or wrong
  uint32_t rows, sources, edges;

  FRONTGI_HOST_DEVICE bool cuts_rows() const { return cut != kUncut; }

  // The cuts are numbered by their position over `cut`.
  FRONTGI_HOST_DEVICE uint32_t cut_count() const {
    return cuts_rows() ? (rows + edges - 1) / cut + 1 : 0;
  }
  FRONTGI_INLINE uint32_t cut_at(Position at) const { return (at.row + at.edge) / cut; }

  FRONTGI_INLINE EdgeRange edges_of(uint32_t row) const { return {rowptr[row], rowptr[row + 1]}; }

  FRONTGI_INLINE Position start_of(uint32_t task) const {
    if (task >= count) return {rows, edges};
    const uint32_t position = task * size;
    uint32_t row = first_rows ? lesser(first_rows[task], rows - 1) : 0;
    // The first sources will be read next, and are within a row of here.
    if (position - row < edges) prefetch(col + (position - row));
    EdgeRange own = edges_of(row);
    const auto holds_position = [&] {
      return own.begin <= own.end && own.end <= edges && own.begin + row <= position &&
             position <= own.end + row;
    };
    if (!holds_position()) {
      row = first_where({0, rows - 1}, [&](uint32_t r) { return rowptr[r + 1] + r >= position; });
      own = edges_of(row);
      require_rowptr(holds_position());
    }
    if (own.size() <= cut) return {row, own.begin};
    return {row, greater(position & ~(cut - 1), own.begin + row) - row};
  }
};

// The tasks of any graph. One that was not converted here is narrowed and divided for this call.
class GraphTasks {
 public:
  GraphTasks(const Gpu& gpu, const Csr& graph);

  const Tasks& view() const { return tasks_; }

 private:
  DeviceBuffer<int32_t> storage_;
  Tasks tasks_;
};

}  // namespace frontgi::gpu
