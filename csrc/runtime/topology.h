// Which CPUs share a last-level cache.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace frontgi {

using CpuList = std::vector<int>;  // ascending

// Parses Linux's notation for a list of CPUs, such as "0-3,8".
std::optional<CpuList> parse_cpu_list(std::string_view text);
std::string format_cpu_list(const CpuList& cpus);

// The calling thread's affinity.
CpuList allowed_cpus();
void set_allowed_cpus(const CpuList& cpus);

struct Topology {
  std::vector<CpuList> domains;

  // Where sysfs is silent, sizes that nearly every server core of the last decade reaches.
  int64_t domain_cache_bytes = 8 << 20;
  int64_t core_cache_bytes = 512 << 10;

  // Reads a tree laid out like /sys/devices/system/cpu. CPUs that it does not describe are left
  // out.
  static Topology read(const std::string& root);

  // This machine's topology, which is read once.
  static const Topology& host();

  // The domains that hold an allowed CPU, and one more for allowed CPUs that are in none.
  Topology restricted_to(const CpuList& allowed) const;
};

}  // namespace frontgi
