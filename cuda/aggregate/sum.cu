// The sum is the hottest kernel, so its common combinations of options are compiled separately.
// Each then fits 64 registers, which leaves room for 32 warps on a multiprocessor.

#include "cuda/aggregate/programs.h"

namespace frontgi::gpu {

template <int Columns, class T, class Has>
inline constexpr int kResidentBlocks<Walked<Sum, Columns, T, Has>> =
    sizeof(T) == 8                    ? 4
    : std::is_same_v<Has, AnyFactors> ? 6
                                      : 8;

namespace {

template <int Columns, class T>
void sum_on_blocks_of(const Gpu& gpu, const Aggregation<T>& job, Sink<T> out) {
  const auto run = [&]<class Has>(Has) {
    walk<Walked<Sum, Columns, T, Has>, Walked<Sum, Columns, T, AnyFactors>>(gpu, job, out);
  };
  if constexpr (!std::is_same_v<T, double>) {
    const bool is_scaled = job.source_scale || job.loop_weight;
    const bool is_bare = job.reduce == Reduce::kSum && !is_scaled && !job.target_scale &&
                         !job.root_scale && !job.bias && !job.relu;
    if (is_bare && job.edge_weight) return run(Factors<kAbsent, kPresent, kBare>());
    if (is_bare) return run(Factors<kAbsent, kAbsent, kBare>());
    if (!is_scaled && job.edge_weight) return run(Factors<kAbsent, kPresent, kTermsAndMean>());
    if (!is_scaled) return run(Factors<kAbsent, kAbsent, kTermsAndMean>());
    if (job.source_scale && !job.edge_weight && job.reduce == Reduce::kSum)
      return run(Factors<kPresent, kAbsent, kTermsAndLoop>());
  }
  run(AnyFactors());
}

}  // namespace

template <class T>
void sum_neighbours(const Gpu& gpu, const Aggregation<T>& job, Sink<T> out) {
  if (allows_packets(job) && fit_blocks_of(kFullPacket<T>, out.values))
    return sum_on_blocks_of<kFullPacket<T>>(gpu, job, out);
  sum_on_blocks_of<kSpreadColumns>(gpu, job, out);
}

#define FRONTGI_INSTANTIATE(T) \
  template void sum_neighbours(const Gpu&, const Aggregation<T>&, Sink<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
