#include "runtime/cpu.h"

#include <sched.h>

#include <algorithm>

namespace frontgi {
namespace {

// Waking a team and passing its barriers takes a few microseconds.
constexpr double kParallelCycles = 5e4;
// Moving a thread to another domain and back takes tens of microseconds.
constexpr double kPinCyclesPerThread = 1e6;

}  // namespace

std::vector<CpuList> Cpu::domains() const {
  const Topology injected{switches.domains};
  const Topology& topology = switches.domains.empty() ? Topology::host() : injected;
  return topology.restricted_to(allowed_cpus()).domains;
}

Team Cpu::team(double cycles) const {
  // All threads or one: libgomp ends the pool threads that a smaller team leaves out.
  const int size = cycles < kParallelCycles || omp_in_parallel() ? 1 : threads;
  if (size == 1 || cycles < kPinCyclesPerThread * size) return Team(size, {CpuList()}, false);

  // Starting from the caller's domain keeps small teams of several processes apart.
  std::vector<CpuList> seats = domains();
  const int here = sched_getcpu();
  std::ranges::rotate(seats, std::ranges::find_if(seats, [&](const CpuList& domain) {
                        return std::ranges::binary_search(domain, here);
                      }));
  return Team(size, seats, switches.pin && omp_get_proc_bind() == omp_proc_bind_false);
}

}  // namespace frontgi
