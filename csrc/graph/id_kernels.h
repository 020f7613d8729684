#pragma once

#include "runtime/cpu.h"

namespace frontgi {

struct IdKernels {
  bool (*below)(Ids, Range, int64_t limit);
  void (*count_loops)(const Csr&, Range rows, int32_t* loops);  // one count for each of the rows
};

}  // namespace frontgi
