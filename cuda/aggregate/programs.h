// The aggregating programs, for the GPU.
#pragma once

#include "aggregate/aggregation.h"
#include "cuda/walk/walk.h"

namespace frontgi::gpu {

#include "aggregate/aggregation_programs.h"
#include "aggregate/gravnet_program.h"

// Testing for a factor costs a GPU less than a kernel for each case costs the build.
using AnyFactors = Factors<kOptional, kOptional>;

// The float sum fits 64 registers; the other kernels would spill.
template <int Columns>
inline constexpr int kResidentBlocks<Walked<Sum, Columns, float, AnyFactors>> = 4;

template <class T>
bool allows_packets(const Aggregation<T>& job) {
  return fit_blocks_of(kFullPacket<T>, job.x, job.root, job.winner,
                       Matrix<const Real<T>>{job.bias, 1, job.x.width});
}

}  // namespace frontgi::gpu
