#include "runtime/team.h"

#include <new>

namespace frontgi {

Team::Team(int threads, const std::vector<CpuList>& domains, bool pin) {
  int64_t cpus = 0;
  for (const CpuList& domain : domains) cpus += std::ssize(domain);

  int64_t cpus_so_far = 0;
  for (const CpuList& domain : domains) {
    cpus_so_far += std::ssize(domain);
    const Range seats{size(), cpus ? ceil_div(threads * cpus_so_far, cpus) : threads};
    if (seats.size() == 0) continue;
    domain_of_.resize(seats.end, this->domains());
    seats_.push_back(seats);
    cpus_.push_back(domain);
  }
  queues_ = std::vector<Queue>(size());
  pin_ = pin && this->domains() > 1;
}

void Team::Queue::fill(Range tasks) {
  next.store(tasks.begin, std::memory_order_relaxed);
  end = tasks.end;
}

std::optional<int64_t> Team::Queue::pop() {
  if (next.load(std::memory_order_relaxed) >= end) return std::nullopt;
  const int64_t task = next.fetch_add(1, std::memory_order_relaxed);
  return task < end ? std::optional(task) : std::nullopt;
}

void Team::deal(int64_t tasks) {
  for (int thread = 0; thread < size(); ++thread)
    queues_[thread].fill(Range{0, tasks}.part(thread, size()));
}

void Team::deal_per_domain(int64_t owners, int64_t tasks) {
  for (int thread = 0; thread < size(); ++thread) {
    const Range seats = seats_[domain_of_[thread]];
    const Range own{0, domain_of_[thread] < owners ? tasks : 0};
    queues_[thread].fill(own.part(thread - seats.begin, seats.size()));
  }
}

std::optional<Team::Task> Team::take(int thread) {
  for (int hop = 0; hop < domains(); ++hop) {
    const int owner = (domain_of_[thread] + hop) % domains();
    const Range seats = seats_[owner];
    // Each thread starts at another seat, which in its own domain is its own.
    const int64_t start = thread - seats_[domain_of_[thread]].begin;
    for (int64_t seat = start; seat < start + seats.size(); ++seat) {
      if (const auto task = queues_[seats.begin + seat % seats.size()].pop())
        return Task{owner, *task};
    }
  }
  return std::nullopt;
}

Worker::Worker(Team& team, int id) : team_(team), id_(id) {
  if (!team.pin_) return;
  try {
    mask_to_restore_ = allowed_cpus();
  } catch (const std::bad_alloc&) {
    return;  // nothing may leave an OpenMP region, and an unpinned thread computes the same
  }
  if (!mask_to_restore_.empty()) set_allowed_cpus(team.cpus_[domain()]);
}

Worker::~Worker() {
  if (!mask_to_restore_.empty()) set_allowed_cpus(mask_to_restore_);
}

}  // namespace frontgi
