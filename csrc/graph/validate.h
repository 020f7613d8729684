#pragma once

#include "programs/graph_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// Each throws an error that names the first bad index. After it, kernels read ids unchecked.
void validate(const Cpu& cpu, const Csr& graph);
void validate(const Cpu& cpu, const EdgeList& edges);
void validate_rowptr(const Cpu& cpu, const Csr& graph);
void validate_within(const Cpu& cpu, Ids ids, int64_t count, Range allowed);

bool is_ascending(const Cpu& cpu, Ids ids, int64_t count);

// `copy` is of int32, and `ids` of either type.
bool are_equal(const Cpu& cpu, Ids ids, const int32_t* copy, int64_t count);

}  // namespace frontgi
