#include "runtime/cost_model.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>

namespace frontgi {
namespace {

// A call that overlaps a calibration may see some prices of each set, which is harmless.
#define FRONTGI_PRICE(name, heading, price) price,
constinit std::atomic<double> current_prices[] = {FRONTGI_COST_TERMS(FRONTGI_PRICE)};

// The barriers that it takes to wake a team, share out its tasks and join it.
constexpr int kBarriersPerTeam = 4;

}  // namespace

Terms& Terms::operator+=(const Terms& other) {
#define FRONTGI_ADD(name, heading, price) name += other.name;
  FRONTGI_COST_TERMS(FRONTGI_ADD)
  return *this;
}

Terms Terms::operator*(double factor) const {
#define FRONTGI_SCALED(name, heading, price) factor *name,
  return {FRONTGI_COST_TERMS(FRONTGI_SCALED)};
}

Terms prices() {
  TermArray values;
  for (size_t term = 0; term < values.size(); ++term)
    values[term] = current_prices[term].load(std::memory_order_relaxed);
  return std::bit_cast<Terms>(values);
}

void set_prices(const Terms& prices) {
  std::ranges::copy(std::bit_cast<TermArray>(prices), current_prices);
}

double nanoseconds(const Terms& work, const Terms& prices) {
  const auto counts = std::bit_cast<TermArray>(work), each = std::bit_cast<TermArray>(prices);
  return std::transform_reduce(counts.begin(), counts.end(), each.begin(), 0.0);
}

Terms shared_among(const Terms& work, int threads, int64_t tasks, int barriers) {
  if (threads == 1) return work;
  // The last task ends, on average, half a task after the mean.
  const double extra = tasks <= threads ? 0 : 0.5 * (threads - 1) / threads / tasks;
  Terms part = work * (1.0 / std::clamp<int64_t>(tasks, 1, threads) + extra);
  part.barrier += barriers * std::log2(threads);
  return part;
}

int threads_for(double serial_nanoseconds, int threads, const Terms& prices) {
  const double waiting = kBarriersPerTeam * prices.barrier * std::log2(threads);
  return serial_nanoseconds / threads + waiting < serial_nanoseconds ? threads : 1;
}

}  // namespace frontgi
