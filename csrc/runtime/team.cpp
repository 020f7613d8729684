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
  queues_ = std::vector<Queue>(seats_.size());
  pin_ = pin && this->domains() > 1;
}

void Team::deal(int64_t tasks) {
  for (int owner = 0; owner < domains(); ++owner) {
    queues_[owner].next.store(tasks * seats_[owner].begin / size(), std::memory_order_relaxed);
    queues_[owner].end = tasks * seats_[owner].end / size();
  }
}

void Team::deal_per_domain(int64_t owners, int64_t tasks) {
  for (int owner = 0; owner < domains(); ++owner) {
    queues_[owner].next.store(0, std::memory_order_relaxed);
    queues_[owner].end = owner < owners ? tasks : 0;
  }
}

std::optional<Team::Task> Team::take(int domain) {
  for (int offset = 0; offset < domains(); ++offset) {
    const int owner = (domain + offset) % domains();
    Queue& queue = queues_[owner];
    if (queue.next.load(std::memory_order_relaxed) >= queue.end) continue;
    const int64_t index = queue.next.fetch_add(1, std::memory_order_relaxed);
    if (index < queue.end) return Task{owner, index};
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
