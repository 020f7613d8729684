#pragma once

#include "aggregate/aggregation.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class T>
void aggregate(const Cpu& cpu, const Aggregation<T>& job, Aggregated<T> out);

template <class T>
void edge_dot(const Cpu& cpu, const EdgeDot<T>& job);

}  // namespace frontgi
