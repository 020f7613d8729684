// How a GPU divides a graph into tasks of equal size.
//
// Each edge and each row's end is one *position*, and a task is a fixed number of positions. A task
// that would begin inside a short row takes the whole row instead. A long row is cut, and its parts
// are merged afterwards.
#pragma once

#include "programs/views.h"

namespace frontgi {

struct TaskSizes {
  uint32_t size;   // positions in a task
  uint32_t cut;    // a row of more edges is long, and is cut at the multiples of this position
  uint32_t count;  // of tasks

  // Small tasks give a sparse graph enough threads, and large ones leave a dense graph few parts.
  FRONTGI_HOST_DEVICE static TaskSizes of(int64_t rows, int64_t edges) {
    const int64_t positions = rows + edges;
    const uint32_t size = edges < 3 * rows        ? 16
                          : edges < 8 * rows      ? 32
                          : positions < 4'000'000 ? 64
                          : edges < 32 * rows     ? 128
                                                  : 256;
    return {size, size < 64 ? 64 : size, static_cast<uint32_t>(ceil_div(positions, size))};
  }
};

// What was found out when a graph was converted. Its rowptr may have been edited since, so these
// are hints: a kernel checks the first, and is only slower if either is wrong.
struct TaskHints {
  const uint32_t* first_rows = nullptr;  // for each task, the row of its first position
  bool has_no_long_row = false;
};

}  // namespace frontgi
