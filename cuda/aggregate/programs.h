// The aggregating programs, for the GPU.
#pragma once

#include "cuda/walk/walk.h"
#include "programs/aggregation_jobs.h"

namespace frontgi::gpu {

#include "programs/aggregation_programs.h"
#include "programs/gravnet_program.h"

// The options of the general kernels, which test for each factor and term.
using AnyFactors = Factors<kOptional, kOptional>;

template <class T>
bool allows_packets(const Aggregation<T>& job) {
  return fit_blocks_of(kFullPacket<T>, job.x, job.root, job.winner,
                       Matrix<const Real<T>>{job.bias, 1, job.x.width});
}

// Sums and means.
template <class T>
void sum_neighbours(const Gpu& gpu, const Aggregation<T>& job, Sink<T> out);

}  // namespace frontgi::gpu
