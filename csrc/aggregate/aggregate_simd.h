#include "walk/walk_simd.h"

#include "programs/aggregation_programs.h"
#include "programs/gravnet_program.h"

#include "aggregate/edge_dot_simd.h"
#include "aggregate/slice_simd.h"

// A max also carries its winners, so its blocks are narrower.
template <class T>
void aggregate_rows(const Aggregation<T>& job, const RowTask& task, Sink<Real<T>> out) {
  constexpr int kWide = sum_vectors(kVectorBytes);
  using Unscaled = Factors<kAbsent, kOptional>;
  if (job.reduce == Reduce::kRouted) {
    walk_rows<Routed, 4, T, Unscaled>(job, task, out);
  } else if (job.reduce == Reduce::kDifference) {
    if constexpr (std::is_same_v<T, Real<T>>) walk_rows<Difference, 2, T, Unscaled>(job, task, out);
  } else if (job.picks_winner()) {
    job.source_scale ? walk_rows<Extreme, 4, T, Factors<kPresent, kOptional>>(job, task, out)
                     : walk_rows<Extreme, 4, T, Unscaled>(job, task, out);
  } else if (job.edge_weight) {
    job.source_scale ? walk_rows<Sum, kWide, T, Factors<kPresent, kPresent>>(job, task, out)
                     : walk_rows<Sum, kWide, T, Factors<kAbsent, kPresent>>(job, task, out);
  } else {
    job.source_scale ? walk_rows<Sum, kWide, T, Factors<kPresent, kAbsent>>(job, task, out)
                     : walk_rows<Sum, kWide, T, Factors<kAbsent, kAbsent>>(job, task, out);
  }
}

template <class T>
void mean_and_max_rows(const MeanAndMax<T>& job, const RowTask& task, Sink<T> out) {
  walk_rows<MeanBesideMax, 3, T>(job, task, out);
}

template <class T>
constexpr AggregateKernels<T> kAggregateKernels{aggregate_rows<T>, mean_and_max_rows<T>,
                                                copy_slice<T>, edge_dot<T>};
