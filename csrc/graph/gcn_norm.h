#pragma once

#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

Plan plan_gcn_norm(int64_t nodes, int64_t edges, int threads, const Terms& prices);

}  // namespace frontgi
