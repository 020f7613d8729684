#pragma once

#include "graph/csr.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class R>
void gcn_norm(const Cpu& cpu, const GcnNorm<R>& job);

}  // namespace frontgi
