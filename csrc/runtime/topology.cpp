#include "runtime/topology.h"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <set>

#include "programs/error_text.h"

namespace frontgi {
namespace {

// The largest NR_CPUS that Linux can be built with; a cpu_set_t alone holds 1,024.
constexpr int kMaxCpus = 8192;
struct CpuMask {
  cpu_set_t sets[kMaxCpus / CPU_SETSIZE] = {};
};

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

int64_t leading_number(const std::string& text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

struct Cache {
  int64_t level = 0, bytes = 0;
  CpuList cpus;
};

std::vector<Cache> data_caches(const std::string& root, int cpu) {
  std::vector<Cache> caches;
  for (int index = 0;; ++index) {
    const std::string folder = message(root, "/cpu", cpu, "/cache/index", index, "/");
    const int64_t level = leading_number(first_word(folder + "level"));
    if (level == 0) return caches;
    const auto cpus = parse_cpu_list(first_word(folder + "shared_cpu_list"));
    if (cpus && first_word(folder + "type") != "Instruction") {
      caches.push_back({level, leading_number(first_word(folder + "size")) << 10, *cpus});
    }
  }
}

}  // namespace

std::optional<CpuList> parse_cpu_list(std::string_view text) {
  std::set<int> cpus;
  const char* next = text.data();
  const char* const end = next + text.size();
  const auto number = [&](int& value) {
    const auto [rest, error] = std::from_chars(next, end, value);
    next = rest;
    return error == std::errc() && value >= 0 && value < kMaxCpus;
  };
  const auto accept = [&](char symbol) { return next != end && *next == symbol && ++next; };
  do {
    int first = 0;
    if (!number(first)) return std::nullopt;
    int last = first;
    if (accept('-') && (!number(last) || last < first)) return std::nullopt;
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  } while (accept(','));
  if (next != end) return std::nullopt;
  return CpuList(cpus.begin(), cpus.end());
}

std::string format_cpu_list(const CpuList& cpus) {
  std::string text;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += message(first ? "," : "", cpus[first], last > first ? message("-", cpus[last]) : "");
  }
  return text;
}

CpuList allowed_cpus() {
  CpuMask mask;
  sched_getaffinity(0, sizeof mask, mask.sets);
  const size_t count = CPU_COUNT_S(sizeof mask, mask.sets);
  CpuList cpus;
  for (int cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.sets)) cpus.push_back(cpu);
  }
  return cpus;
}

void set_allowed_cpus(const CpuList& cpus) {
  CpuMask mask;
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.sets);
  sched_setaffinity(0, sizeof mask, mask.sets);  // a refusal costs locality, never correctness
}

Topology Topology::read(const std::string& root) {
  Topology topology;
  std::set<int> placed;
  for (const int cpu : parse_cpu_list(first_word(root + "/online")).value_or(CpuList())) {
    if (placed.contains(cpu)) continue;
    const std::vector<Cache> caches = data_caches(root, cpu);
    if (caches.empty()) continue;
    const Cache& last = *std::ranges::max_element(caches, {}, &Cache::level);
    // The smallest last level counts: with stacked cache, domains differ.
    if (last.bytes > 0 && (placed.empty() || last.bytes < topology.domain_cache_bytes)) {
      topology.domain_cache_bytes = last.bytes;
    }
    for (const Cache& cache : caches) {
      if (cache.level == 2 && cache.bytes > 0) {
        topology.core_cache_bytes = cache.bytes / std::ssize(cache.cpus);
      }
    }
    topology.domains.push_back(last.cpus);
    placed.insert(last.cpus.begin(), last.cpus.end());
  }
  return topology;
}

const Topology& Topology::host() {
  static const Topology topology = read("/sys/devices/system/cpu");
  return topology;
}

Topology Topology::restricted_to(const CpuList& allowed) const {
  Topology restricted{{}, domain_cache_bytes, core_cache_bytes};
  CpuList unplaced = allowed;
  for (const CpuList& domain : domains) {
    CpuList inside, outside;
    std::ranges::set_intersection(unplaced, domain, std::back_inserter(inside));
    std::ranges::set_difference(unplaced, domain, std::back_inserter(outside));
    if (!inside.empty()) restricted.domains.push_back(std::move(inside));
    unplaced = std::move(outside);
  }
  if (!unplaced.empty() || restricted.domains.empty()) restricted.domains.push_back(unplaced);
  return restricted;
}

}  // namespace frontgi
