// What one call may use of the machine.
#pragma once

#include "runtime/cost_model.h"
#include "runtime/instruction_set.h"
#include "runtime/planner.h"
#include "runtime/switches.h"
#include "runtime/team.h"
#include "runtime/time_slice.h"

namespace frontgi {

struct Cpu {
  int threads = 1;
  Switches switches = Switches::from_environment();
  mutable TimeSlice slice = {};

  // The domains that the calling thread may run in.
  std::vector<CpuList> domains() const;

  // The threads that a call may use. It is one inside a parallel region of the caller's.
  int usable_threads() const { return omp_in_parallel() ? 1 : threads; }

  // The fastest instruction set, or the one that FRONTGI_ISA names.
  const InstructionSet& instruction_set() const { return instruction_set_named(switches.isa); }

  // A family's kernels for that instruction set.
  template <class Table>
  const Table& kernels() const {
    return *built_tables<Table>[static_cast<int>(instruction_set().build)];
  }

  Machine machine(int64_t vector_bytes = sizeof(double)) const;

  Plan plan(const Workload& job) const {
    return choose_plan(job, machine(instruction_set().vector_bytes), prices(), switches);
  }

  // A team for a job of roughly this many cycles on one core.
  Team team(double cycles) const;

  Team team(const Plan& plan) const { return seated(plan.threads, plan.nanoseconds); }

  // A team of this size, each of whose threads will be busy for this long.
  Team seated(int size, double nanoseconds) const;
};

}  // namespace frontgi
