#pragma once

#include "programs/aggregation_jobs.h"
#include "programs/dense_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class T>
void update(const Cpu& cpu, Matrix<const T> x, const Dense<T>& dense, Matrix<T> out);

template <class T>
void aggregate_update(const Cpu& cpu, const Aggregation<T>& job, const Update<T>& update,
                      Matrix<T> out);

// out = grad^T * x
template <class T>
void weight_gradient(const Cpu& cpu, Matrix<const T> grad, Matrix<const T> x, Matrix<T> out);

}  // namespace frontgi
