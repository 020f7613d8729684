// An OpenMP team whose threads are seated in cache domains.
#pragma once

#include <omp.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "programs/views.h"
#include "runtime/cost_model.h"
#include "runtime/memory.h"
#include "runtime/topology.h"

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

  int64_t task_count() const { return frontgi::task_count(size()); }

  int domain_of(int thread) const { return domain_of_[thread]; }

  // Gives each thread a run of the tasks. Torch's own loops are split in the same way, so a thread
  // finds in its cache the rows that it wrote in the operator before.
  void deal(int64_t tasks);
  // Gives each of the first `owners` domains `tasks` of its own.
  void deal_per_domain(int64_t owners, int64_t tasks);

  struct Task {
    int owner;
    int64_t index;
  };

  // From this thread's queue, then from those of its domain, and then from any. That evens out the
  // load, and finishes the work of any thread that OpenMP did not start.
  std::optional<Task> take(int thread);

 private:
  friend class Worker;

  struct alignas(kCacheLine) Queue {
    std::atomic<int64_t> next;
    int64_t end;

    void fill(Range tasks);
    std::optional<int64_t> pop();
  };

  std::vector<int> domain_of_;  // by thread
  std::vector<Range> seats_;    // by domain: its threads
  std::vector<CpuList> cpus_;   // by domain
  std::vector<Queue> queues_;   // by thread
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

  // visit(task), dealt by Team::deal.
  template <class Visit>
  void share(int64_t tasks, const Visit& visit) {
    once([&] { team_.deal(tasks); });
    drain([&](int, int64_t task) { visit(task); });
  }

  // visit(owner, task), dealt by Team::deal_per_domain.
  template <class Visit>
  void share_per_domain(int64_t owners, int64_t tasks, const Visit& visit) {
    once([&] { team_.deal_per_domain(owners, tasks); });
    drain(visit);
  }

  // Runs step() on one thread while the others wait.
  template <class Step>
  void once(const Step& step) {
    if (team_.size() == 1) return step();
#pragma omp single
    step();
  }

 private:
  template <class Visit>
  void drain(const Visit& visit) {
    while (const auto task = team_.take(id_)) visit(task->owner, task->index);
    if (team_.size() == 1) return;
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
