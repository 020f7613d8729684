#pragma once

#include "programs/attention_jobs.h"
#include "runtime/cpu.h"
#include "walk/hubs.h"

namespace frontgi {

template <class T>
struct AttentionKernels {
  using R = Real<T>;

  void (*edge_scores)(const EdgeScores<T>&, Range slots);
  void (*edge_gates)(const EdgeGates<T>&, Range slots);
  WalkKernel<Softmax<R>, R> softmax_totals, softmax_weights, mean_gradient, score_gradients;
  WalkKernel<HeadSum<T>, T> head_sum;
  WalkKernel<GatedSum<T>, T> gated_sum;
};

}  // namespace frontgi
