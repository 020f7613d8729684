#pragma once

#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// Both are stable: the edges of a row keep the order that they had in the input.
void build_csr(const Cpu& cpu, const EdgeList& list, CsrOutput out);
void transpose_csr(const Cpu& cpu, const Csr& graph, CsrOutput out);

}  // namespace frontgi
