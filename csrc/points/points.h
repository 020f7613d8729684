// The CPU's entry points for the jobs on point clouds.
#pragma once

#include "programs/lattice.h"
#include "programs/point_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class R>
void farthest_points(const Cpu& cpu, const Sampling<R>& job, const AllocatePicks& allocate);
template <class R>
void claim_balls(const Cpu& cpu, const Claiming<R>& job);
template <class R>
void repulsion(const Cpu& cpu, const Repulsion<R>& job);
void periodic_edges(const Cpu& cpu, PeriodicSearch job, const AllocateEdges& allocate);

}  // namespace frontgi
