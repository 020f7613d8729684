#pragma once

#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

struct BreadthFirst {
  Csr successors;
  Csr predecessors;  // left empty, every level goes top-down
  Ids starts;
  int64_t start_count, max_depth;
  int64_t* hops;  // -1 where unreached
};

struct BreadthFirstReport {
  Terms work;
  int64_t levels = 0, bottom_up_levels = 0, scratch_bytes = 0;
  int threads = 1;  // the most that any level took
};

// Each level's direction and threads are chosen, and its work is counted, for this many threads. A
// search may read few of the edges, so only those are checked.
BreadthFirstReport bfs(const Cpu& cpu, const BreadthFirst& job, int threads, const Terms& prices);

}  // namespace frontgi
