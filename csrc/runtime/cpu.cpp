#include "runtime/cpu.h"

#include <sched.h>

#include <algorithm>

namespace frontgi {
namespace {

constexpr double kCyclesPerNanosecond = 3;
// Moving a thread to another domain and back takes tens of microseconds.
constexpr double kPinNanoseconds = 3e5;

}  // namespace

std::vector<CpuList> Cpu::domains() const {
  const Topology injected{switches.domains};
  const Topology& topology = switches.domains.empty() ? Topology::host() : injected;
  return topology.restricted_to(allowed_cpus()).domains;
}

Machine Cpu::machine(int64_t vector_bytes) const {
  const Topology& host = Topology::host();
  const int size = usable_threads();
  const bool single = size == 1 || (switches.domains.empty() && host.domains.size() <= 1);
  return {single ? 1 : std::min<int>(size, domains().size()), size, host.domain_cache_bytes,
          host.core_cache_bytes, vector_bytes};
}

Team Cpu::team(double cycles) const {
  const double nanoseconds = cycles / kCyclesPerNanosecond;
  const int size = threads_for(nanoseconds, usable_threads(), prices());
  return seated(size, nanoseconds / size);
}

Team Cpu::seated(int size, double nanoseconds) const {
  if (size == 1 || nanoseconds < kPinNanoseconds) return Team(size, {CpuList()}, false);

  // Starting from the caller's domain keeps small teams of several processes apart.
  std::vector<CpuList> seats = domains();
  const int here = sched_getcpu();
  std::ranges::rotate(seats, std::ranges::find_if(seats, [&](const CpuList& domain) {
                        return std::ranges::binary_search(domain, here);
                      }));
  return Team(size, seats, switches.pin && omp_get_proc_bind() == omp_proc_bind_false);
}

}  // namespace frontgi
