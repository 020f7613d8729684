// Chooses how a layer is laid over the machine, by the cost model. No choice changes a result's
// bits.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/cost_model.h"
#include "runtime/reuse.h"
#include "runtime/switches.h"

namespace frontgi {

// The register block of a sum. Eight vectors hide the latency of two FMA pipes. AVX-512 has the
// registers for more, and a longer piece of a row spreads its page walk thinner.
constexpr int sum_vectors(int64_t vector_bytes) {
  return vector_bytes == 64 ? 16 : 8;
}

// An aggregation, an update, or the two fused. An update alone has a graph without a rowptr.
struct Workload {
  Csr graph;
  int64_t width, element_bytes;
  bool scaled = false;  // whether sources have factors
  int64_t outputs = width;
  int64_t weights = 0;          // the update's multiply-adds per row
  int64_t products = 0;         // and its sums per row, hidden ones included
  int64_t inputs_per_word = 1;  // 2 where one instruction does two of the multiply-adds
};

struct Plan {
  Strategy strategy;
  int64_t slice_width;  // the columns gathered at once: all of them, by nodes
  int threads;
  Terms work = {};  // of the busiest thread
  double nanoseconds = 0;
};

// The graph must have been validated.
Plan choose_plan(const Workload& job, const Machine& machine, const Terms& prices,
                 const Switches& switches);

// Every plan that choose_plan weighs, priced from a sample of the graph.
std::vector<Plan> all_plans(const Workload& job, const Machine& machine, const Terms& prices);

// For work whose only choice is its threads.
Plan plan_team(const Terms& work, int threads, int barriers, const Terms& prices);

// Whether slices can be joined in the output's own rows.
bool joins_in_place(const Workload& job);

// The plan with its work and time filled in.
Plan priced(Plan plan, const Workload& job, Machine machine, const Terms& prices,
            const Reuse& reuse);

// The reuse of rows, from as long a sample as the job can afford.
Reuse sample_reuse(const Workload& job, const Machine& machine);

// The rows or pieces of rows that all the domains fetch from memory.
double domain_misses(const Workload& job, const Plan& plan, const Machine& machine,
                     const Reuse& reuse);

// What a plan allocates beside its output, leaving out the tiles.
int64_t scratch_bytes(const Workload& job, const Plan& plan, int domains);

// How many rows of this size a tile holds, as a multiple of `granule`.
int64_t tile_rows(int64_t row_bytes, int64_t granule);

}  // namespace frontgi
