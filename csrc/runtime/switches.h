// The FRONTGI_* environment variables, for tests and diagnosis.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/topology.h"

namespace frontgi {

enum class Strategy {
  kNodes,     // each domain owns a range of nodes
  kFeatures,  // each domain owns a slice of the columns
};

struct Switches {
  std::string isa;                   // empty: the widest that the CPU has
  std::optional<Strategy> strategy;  // forcing it also forces the whole team
  int64_t slice_width = 0;           // of a forced kFeatures; 0: the planner's
  std::vector<CpuList> domains;      // empty: those of sysfs
  bool pin = true, prefetch = true;

  // Throws on an unknown value.
  static Switches from_environment();
};

}  // namespace frontgi
