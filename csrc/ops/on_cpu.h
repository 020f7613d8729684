// What the operators that run only on the CPU share.
#pragma once

#include "ops/arguments.h"
#include "runtime/cpu.h"

namespace frontgi::ops {

// Asking torch for the count also applies it to OpenMP on a new Python thread.
inline Cpu calling_thread() {
  return {static_cast<int>(torch::stable::get_num_threads())};
}

inline Tensor double_vector(const char* name, const Tensor& tensor, int64_t count) {
  require(tensor.is_cpu(), name, " must be on the CPU");
  return *factors(name, tensor, tensor, count, ScalarType::Double);
}

inline CsrArguments cpu_graph(Tensor rowptr, Tensor col) {
  require(rowptr.is_cpu(), "rowptr must be on the CPU");
  CsrArguments graph{rowptr, col};
  graph.check(rowptr);
  return graph;
}

}  // namespace frontgi::ops
