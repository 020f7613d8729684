// Measures the machine's arithmetic rate and memory bandwidth, independently of the library.

#include <omp.h>

#include <algorithm>
#include <cstdint>

namespace {

#ifdef __AVX512F__
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
typedef float Vector __attribute__((vector_size(kBytes)));

template <class Work>
double best_seconds(const Work& work) {
  double best = 1e9;
  // For a whole second, because a shared machine has slow spells.
  for (const double end = omp_get_wtime() + 1; omp_get_wtime() < end;) {
    const double start = omp_get_wtime();
    work();
    best = std::min(best, omp_get_wtime() - start);
  }
  return best;
}

volatile float sink;

}  // namespace

extern "C" double flops_per_second(int threads) {
  constexpr int64_t kChains = 12, kSteps = 10'000'000;
  const double seconds = best_seconds([&] {
#pragma omp parallel num_threads(threads)
    {
      Vector chains[kChains];
      const Vector factor = Vector{} + sink, term = factor + 1;
      for (int chain = 0; chain < kChains; ++chain) chains[chain] = term * float(chain);
      for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
        for (Vector& chain : chains) chain = chain * factor + term;
      }
      for (const Vector& chain : chains) sink = 0 * (chain[0] + chain[kBytes / 4 - 1]);
    }
  });
  return 2.0 * threads * kChains * kSteps * (kBytes / 4) / seconds;
}

// Reads and writes every byte in place, as a layer reads its input and writes its output.
extern "C" double bytes_per_second(int threads, float* data, int64_t count) {
  const double seconds = best_seconds([&] {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int64_t index = 0; index < count; ++index) data[index] += 1;
  });
  return 2.0 * sizeof(float) * count / seconds;
}
