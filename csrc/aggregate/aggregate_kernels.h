#pragma once

#include "programs/aggregation_jobs.h"
#include "runtime/cpu.h"
#include "walk/hubs.h"

namespace frontgi {

template <class T>
struct AggregateKernels {
  WalkKernel<Aggregation<T>, Real<T>> aggregate;
  WalkKernel<MeanAndMax<T>, T> mean_and_max;
  void (*copy_slice)(Matrix<const T>, const Real<T>* scale, Matrix<T>);
  void (*edge_dot)(const EdgeDot<T>&, Range edges);
};

}  // namespace frontgi
