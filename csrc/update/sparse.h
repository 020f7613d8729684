// Products with an operand that is mostly zero, as bags of words are. Only its other elements are
// multiplied.
//
// Zero times infinity is NaN, so a zero is skipped only beside finite numbers. Which way a call
// goes depends on its operands alone, never on the threads.
#pragma once

#include "programs/dense_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// Each returns false, having written nothing, where the register-tiled product is the faster.

template <class R>
bool try_sparse_update(const Cpu& cpu, Matrix<const R> x, const Dense<R>& dense, Matrix<R> out);

// The nodes are summed in groups of `group_nodes`, and then the groups in order.
template <class R>
bool try_sparse_weight_gradient(const Cpu& cpu, Matrix<const R> grad, Matrix<const R> x,
                                int64_t group_nodes, Matrix<R> out);

// Whether either is so sparse that the two above are the better way to their gradients.
template <class R>
bool may_skip_zeros(const Cpu& cpu, Matrix<const R> grad, Matrix<const R> x);

}  // namespace frontgi
