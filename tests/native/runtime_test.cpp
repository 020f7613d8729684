// Topology on made-up sysfs trees, in the working directory, and the team on injected domains.

#include <barrier>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <list>
#include <mutex>
#include <numeric>
#include <set>
#include <utility>

#include "check.h"
#include "programs/error_text.h"
#include "runtime/cpu.h"
#include "runtime/planner.h"
#include "runtime/schedule.h"

namespace frontgi {
namespace {

CpuList cpus(const std::string& text) {
  return parse_cpu_list(text).value();
}

void write(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path) << text << "\n";
}

// Thread t of core c is CPU c + t * cores, as Linux numbers them.
void make_tree(int domains, int cores_per_domain, int threads_per_core,
               const char* last_level_size) {
  const int cores = domains * cores_per_domain;
  write("sys/online", message("0-", cores * threads_per_core - 1));
  const auto sharing = [&](int first, int count) {
    std::string list;
    for (int thread = 0; thread < threads_per_core; ++thread) {
      list += message(thread ? "," : "", first + thread * cores, "-",
                      first + count - 1 + thread * cores);
    }
    return list;
  };
  for (int cpu = 0; cpu < cores * threads_per_core; ++cpu) {
    const int core = cpu % cores;
    const auto cache = [&](int index, const char* level, const char* type, const char* size,
                           const std::string& list) {
      const std::string folder = message("sys/cpu", cpu, "/cache/index", index, "/");
      write(folder + "level", level);
      write(folder + "type", type);
      write(folder + "size", size);
      write(folder + "shared_cpu_list", list);
    };
    cache(0, "1", "Data", "32K", sharing(core, 1));
    cache(1, "1", "Instruction", "32K", sharing(core, 1));
    cache(2, "2", "Unified", "1024K", sharing(core, 1));
    cache(3, "3", "Unified", last_level_size,
          sharing(core - core % cores_per_domain, cores_per_domain));
  }
}

void cpu_lists() {
  CHECK(cpus("0-2,8,5") == (CpuList{0, 1, 2, 5, 8}));
  CHECK(format_cpu_list(cpus("0-2,8,5-6")) == "0-2,5-6,8");
  for (const char* bad : {"", "a", "1,", "3-1", "-1", "1-", "0-99999999", "1 2"})
    CHECK(!parse_cpu_list(bad));
}

void sixteen_chiplets() {
  make_tree(16, 8, 1, "16384K");
  const Topology topology = Topology::read("sys");
  CHECK(topology.domains.size() == 16 && topology.domains[15] == cpus("120-127"));
  CHECK(topology.domain_cache_bytes == 16 << 20 && topology.core_cache_bytes == 1 << 20);
}

void two_sockets_with_smt() {
  make_tree(2, 12, 2, "30720K");
  const Topology topology = Topology::read("sys");
  CHECK(topology.domains == (std::vector{cpus("0-11,24-35"), cpus("12-23,36-47")}));
  CHECK(topology.core_cache_bytes == 512 << 10);
}

void restricted_mask() {
  make_tree(4, 4, 1, "32768K");
  CHECK(Topology::read("sys").restricted_to(cpus("2-5,15")).domains ==
        (std::vector{cpus("2-3"), cpus("4-5"), cpus("15")}));
}

void missing_files() {
  CHECK(Topology::read("nowhere").restricted_to(cpus("0-3")).domains ==
        std::vector(1, cpus("0-3")));
  make_tree(2, 2, 1, "");
  for (const char* cpu : {"sys/cpu2", "sys/cpu3"}) std::filesystem::remove_all(cpu);
  const Topology topology = Topology::read("sys").restricted_to(cpus("0-3"));
  CHECK(topology.domains == (std::vector{cpus("0-1"), cpus("2-3")}));
  CHECK(topology.domain_cache_bytes == Topology().domain_cache_bytes);
}

const std::vector<CpuList> kUneven{cpus("0-7"), cpus("8-11"), cpus("12-14"), cpus("15")};

// In lockstep no domain finishes early, so none steals and each takes exactly what it owns.
void uneven_domains_take_their_rows() {
  constexpr int kRows = 160;
  Team team(16, kUneven, false);
  std::vector<int> taken_by(kRows, -1);
  std::barrier lockstep(16);
  team.run([&](Worker& worker) {
    worker.share(kRows, [&](int64_t row) {
      taken_by[row] = worker.domain();
      lockstep.arrive_and_wait();
    });
  });
  for (int row = 0; row < kRows; ++row)
    CHECK(taken_by[row] == (row < 80 ? 0 : row < 120 ? 1 : row < 150 ? 2 : 3));
}

// With 8 row blocks to a slice and every worker holding one, the domains of 8, 4, 3 and 1 threads
// are all at their own slices. Only after that may one steal.
void uneven_domains_take_their_columns() {
  constexpr int kWidth = 8 * 16 - 3, kBlocks = 8;
  Team team(16, kUneven, false);
  std::barrier all_hold_one(16);
  std::mutex mutex;
  std::vector<std::set<int64_t>> first_columns(4);
  std::vector<int> visits(kWidth * kBlocks);
  team.run([&](Worker& worker) {
    for_each_slice_round(worker.domains(), kWidth, 16, [&](const SliceRound& round) {
      bool is_first = true;
      worker.share_per_domain(round.owners, kBlocks, [&](int owner, int64_t block) {
        const Range columns = round.columns(owner);
        {
          const std::lock_guard lock(mutex);
          if (is_first) first_columns[worker.domain()].insert(columns.begin);
          for (int64_t column = columns.begin; column < columns.end; ++column)
            ++visits[block * kWidth + column];
        }
        if (std::exchange(is_first, false)) all_hold_one.arrive_and_wait();
      });
    });
  });
  for (int domain = 0; domain < 4; ++domain)
    CHECK(first_columns[domain] == (std::set<int64_t>{16 * domain, 64 + 16 * domain}));
  CHECK(visits == std::vector<int>(kWidth * kBlocks, 1));
}

// Run under OMP_THREAD_LIMIT=3: three domains get no thread.
void smaller_team_finishes() {
  Team team(16, kUneven, false);
  std::atomic<int> started = 0, rows = 0, slices = 0;
  team.run([&](Worker& worker) {
    ++started;
    worker.share(100, [&](int64_t row) { rows += row; });
    worker.share_per_domain(4, 5, [&](int owner, int64_t) { slices += 1 << (8 * owner); });
  });
  CHECK(started == 3 && rows == 4950 && slices == 0x05050505);
}

void few_threads_spread_over_domains() {
  CHECK(Team(2, kUneven, false).domains() == 2 && Team(1, kUneven, false).domains() == 1);
  CHECK(Team(64, kUneven, false).domains() == 4 && Team(64, kUneven, false).size() == 64);
}

// The masks that a team's threads have while they work. They must be restored afterwards.
std::multiset<CpuList> masks_at_work(double cycles) {
  const CpuList before = allowed_cpus();
  std::multiset<CpuList> masks;
  std::mutex mutex;
  Cpu{2}.team(cycles).run([&](Worker&) {
    const std::lock_guard lock(mutex);
    masks.insert(allowed_cpus());
  });
#pragma omp parallel num_threads(2)
  CHECK(allowed_cpus() == before);
  return masks;
}

// Run on two CPUs, with each as a domain of FRONTGI_DOMAINS.
void pins_large_work_only() {
  const CpuList both = allowed_cpus();
  CHECK(masks_at_work(1e9) == (std::multiset<CpuList>{{both.at(0)}, {both.at(1)}}));
  CHECK(masks_at_work(1e5) == (std::multiset<CpuList>{both, both}));
#pragma omp parallel num_threads(2)
  CHECK(Cpu{2}.team(1e9).size() == 1);
}

void does_not_pin() {
  const CpuList both = allowed_cpus();
  CHECK(masks_at_work(1e9) == (std::multiset<CpuList>{both, both}));
}

// Against a real LRU cache, on sources that are uniform, skewed and near.
void reuse_predicts_an_lru_cache() {
  constexpr int kNodes = 20000, kEdges = 400000, kCapacity = 4000;
  const auto uniform = [] { return std::rand() / (RAND_MAX + 1.0); };
  for (const int kind : {0, 1, 2}) {
    std::vector<int32_t> col(kEdges);
    std::list<int32_t> cache;
    std::map<int32_t, std::list<int32_t>::iterator> held;
    double misses = 0;
    for (int edge = 0; edge < kEdges; ++edge) {
      const double place = kind == 0   ? uniform()
                           : kind == 1 ? std::pow(uniform(), 4)
                                       : (edge + 2000 * uniform()) / (kEdges + 2000);
      const int32_t source = col[edge] = place * kNodes;
      held.contains(source) ? void(cache.erase(held[source])) : void(++misses);
      held[source] = cache.insert(cache.end(), source);
      if (std::ssize(cache) <= kCapacity) continue;
      held.erase(cache.front());
      cache.pop_front();
    }
    const Reuse reuse(Csr{{}, {col.data()}, kNodes, kNodes, kEdges}, kEdges / 32);
    std::fprintf(stderr, "%g for %g\n", reuse.misses(kEdges, kCapacity), misses);
    CHECK(std::abs(reuse.misses(kEdges, kCapacity) / misses - 1) < 0.15);
  }
}

}  // namespace
}  // namespace frontgi

int main(int, char** arguments) {
  using namespace frontgi;
  return run_case(arguments,
                  {CASE(cpu_lists), CASE(sixteen_chiplets), CASE(two_sockets_with_smt),
                   CASE(restricted_mask), CASE(missing_files), CASE(uneven_domains_take_their_rows),
                   CASE(uneven_domains_take_their_columns), CASE(smaller_team_finishes),
                   CASE(few_threads_spread_over_domains), CASE(pins_large_work_only),
                   CASE(does_not_pin), CASE(reuse_predicts_an_lru_cache)});
}
