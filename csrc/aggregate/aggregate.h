#pragma once

#include "programs/aggregation_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class T>
void aggregate(const Cpu& cpu, const Aggregation<T>& job, Sink<T> out);

// The graph must have been validated.
template <class T>
void mean_and_max(const Cpu& cpu, const MeanAndMax<T>& job, Sink<T> out);

template <class T>
void edge_dot(const Cpu& cpu, const EdgeDot<T>& job);

}  // namespace frontgi
