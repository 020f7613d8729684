// The vector kernels of the jobs on point clouds, for one instruction set.
#pragma once

#include <bit>

#include "knn/tasks.h"
#include "programs/lattice.h"
#include "programs/point_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// A tree whose points each have a squared radius, within which a new centre affects them. A node
// knows its largest, so a centre visits only the bins that it may affect.
template <class R>
struct Sweep {
  struct Peak {
    R value;
    int32_t row;  // the lowest that has it
  };

  TreeView<R> tree;
  Matrix<R> radii;  // kBin for each node, used by the leaves; -1 beyond a short bin
  Peak* peaks;      // by node
};

template <class R>
struct PointKernels {
  int64_t lanes;
  // Shrinks each radius to the distance from `centre`.
  void (*approach)(const Sweep<R>& sweep, int64_t root, const R* centre);
  // Gives `row` the points that `centre` affects, and takes them out of the sweep.
  void (*claim)(const Sweep<R>& sweep, int64_t root, const R* centre, int64_t row, int64_t* owner);
  // For at most `lanes` targets. It needs 3 * lanes * dimensions of scratch.
  void (*repel)(const Repulsion<R>& job, Range targets, R* scratch);
};

// What a task has yet to do. In a thin cell, one bin alone may take many slices of time.
struct PairingLeft {
  Range places;
  int64_t runs_done = 0;  // for the first of those
  int64_t most_runs = 0;  // for each
};

// Until the slice is over, finds the edges of the atoms that are left, and adds their number to
// each one's entry in `next`. If there is an `out`, it also writes them, from that entry on.
using PairUp = void (*)(const PeriodicSearch& job, const TimeSlice& slice, PairingLeft& left,
                        int64_t* next, const PeriodicEdges* out);

}  // namespace frontgi
