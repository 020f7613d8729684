#pragma once

#include "programs/aggregation_jobs.h"
#include "programs/message_jobs.h"
#include "runtime/cpu.h"
#include "walk/hubs.h"

namespace frontgi {

template <class T>
struct MessageKernels {
  WalkKernel<Messages<T>, T> sum;
  WalkKernel<Messages<T>, Real<T>> statistics;
  WalkKernel<MessageGradients<T>, T> gradients;
};

}  // namespace frontgi
