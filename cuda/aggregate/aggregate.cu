#include "cuda/aggregate/programs.h"
#include "programs/aggregation_jobs.h"

namespace frontgi::gpu {

template <class T>
void aggregate(const Gpu& gpu, const Aggregation<T>& job, Sink<T> out) {
  const bool packets = allows_packets(job);
  if (job.picks_winner()) return walk<Extreme, T, AnyFactors>(gpu, job, out, packets);
  if (job.reduce == Reduce::kRouted) return walk<Routed, T, AnyFactors>(gpu, job, out, packets);
  if constexpr (std::is_same_v<T, Real<T>>) {
    if (job.reduce == Reduce::kDifference)
      return walk<Difference, T, AnyFactors>(gpu, job, out, packets);
  }
  sum_neighbours(gpu, job, out);
}

// GravNet's rows are narrow, so a thread takes one column.
template <class T>
void mean_and_max(const Gpu& gpu, const MeanAndMax<T>& job, Sink<T> out) {
  walk<Walked<MeanBesideMax, 1, T>>(gpu, job, out);
}

#define FRONTGI_INSTANTIATE(T)                                         \
  template void aggregate(const Gpu&, const Aggregation<T>&, Sink<T>); \
  template void mean_and_max(const Gpu&, const MeanAndMax<T>&, Sink<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
