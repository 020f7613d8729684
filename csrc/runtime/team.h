// An OpenMP team whose threads are seated in cache domains.
#pragma once

#include <omp.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/memory.h"
#include "runtime/topology.h"
#include "runtime/views.h"

namespace frontgi {

class Worker;

class Team {
 public:
  // Spreads the threads over the domains in proportion to their CPUs. Domains left without a
  // thread are dropped.
  Team(int threads, const std::vector<CpuList>& domains, bool pin);

  int size() const { return static_cast<int>(domain_of_.size()); }
  int domains() const { return static_cast<int>(seats_.size()); }

  // Runs body(worker) on every thread. OpenMP may start fewer than size(). The body must not throw.
  template <class Body>
  void run(const Body& body);

  // Runs visit(task) for each of `tasks`, as a whole job.
  template <class Visit>
  void share(int64_t tasks, const Visit& visit);

  // How many tasks to cut a job into: enough to even out, few enough to keep each one long.
  int64_t task_count() const { return size() == 1 ? 1 : 16 * size(); }

 private:
  friend class Worker;

  struct alignas(kCacheLine) Queue {
    std::atomic<int64_t> next;
    int64_t end;
  };

  std::vector<int> domain_of_;  // by thread
  std::vector<Range> seats_;    // by domain: its threads
  std::vector<CpuList> cpus_;   // by domain
  std::vector<Queue> queues_;   // by domain
  bool pin_;
};

// One thread of a running team. Every worker makes the same sequence of share calls, and each
// returns when all its tasks are done.
class Worker {
 public:
  Worker(Team& team, int id);
  ~Worker();
  Worker(const Worker&) = delete;

  int id() const { return id_; }
  int domain() const { return team_.domain_of_[id_]; }
  int domains() const { return team_.domains(); }

  // Each domain owns a run of the tasks, as long as its share of the threads.
  template <class Visit>
  void share(int64_t tasks, const Visit& visit) {
    const auto owned = [&](int owner) {
      const Range seats = team_.seats_[owner];
      return Range{tasks * seats.begin / team_.size(), tasks * seats.end / team_.size()};
    };
    drain(owned, [&](int, int64_t task) { visit(task); });
  }

  // Each of the first `owners` domains has `tasks` of its own: visit(owner, task).
  template <class Visit>
  void share_per_domain(int64_t owners, int64_t tasks, const Visit& visit) {
    drain([&](int owner) { return Range{0, owner < owners ? tasks : 0}; }, visit);
  }

  // Runs step() on one thread while the others wait.
  template <class Step>
  void once(const Step& step) {
    if (team_.size() == 1) return step();
#pragma omp single
    step();
  }

 private:
  // Empties this domain's queue, then helps the others. That evens out uneven domains, and finishes
  // the work of any domain whose threads OpenMP did not start.
  template <class Owned, class Visit>
  void drain(const Owned& owned, const Visit& visit) {
    if (team_.size() == 1) {
      for (int64_t task = 0; task < owned(0).end; ++task) visit(0, task);
      return;
    }
    once([&] {
      for (int owner = 0; owner < domains(); ++owner) {
        team_.queues_[owner].next.store(owned(owner).begin, std::memory_order_relaxed);
        team_.queues_[owner].end = owned(owner).end;
      }
    });
    for (int offset = 0; offset < domains(); ++offset) {
      const int owner = (domain() + offset) % domains();
      Team::Queue& queue = team_.queues_[owner];
      for (int64_t task; (task = queue.next.fetch_add(1, std::memory_order_relaxed)) < queue.end;) {
        visit(owner, task);
      }
    }
#pragma omp barrier
  }

  Team& team_;
  int id_;
  CpuList mask_to_restore_;
};

template <class Body>
void Team::run(const Body& body) {
  const auto work = [&](int id) {
    Worker worker(*this, id);
    body(worker);
  };
  // Even for one thread, libgomp makes a system call at each barrier.
  if (size() == 1) return work(0);
#pragma omp parallel num_threads(size())
  work(omp_get_thread_num());
}

template <class Visit>
void Team::share(int64_t tasks, const Visit& visit) {
  run([&](Worker& worker) { worker.share(tasks, visit); });
}

// Equal scratch space for each thread, on cache lines of its own.
template <class T>
class PerWorker {
 public:
  PerWorker(const Team& team, int64_t count)
      : stride_(round_up(count, kCacheLine)), buffer_(team.size() * stride_) {}

  T* of(const Worker& worker) const { return buffer_.data() + worker.id() * stride_; }

 private:
  int64_t stride_;
  Buffer<T> buffer_;
};

}  // namespace frontgi
