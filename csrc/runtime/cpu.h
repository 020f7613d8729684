// What one call may use of the machine.
#pragma once

#include "runtime/switches.h"
#include "runtime/team.h"

namespace frontgi {

struct Cpu {
  int threads = 1;
  Switches switches = Switches::from_environment();

  // The domains that the calling thread may run in.
  std::vector<CpuList> domains() const;

  // A team for a job of roughly this many cycles on one core.
  Team team(double cycles) const;
};

}  // namespace frontgi
