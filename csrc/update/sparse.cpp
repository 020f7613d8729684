#include "update/sparse.h"

#include <algorithm>
#include <cmath>

#include "update/sparse_tasks.h"
#include "update/tile_product.h"

namespace frontgi {
namespace {

// The shares of nonzeros at which the register tile draws level, measured on Zen 5. A gradient also
// stores every sum. An update of few outputs waits on one short chain of multiply-adds.
constexpr double kGradientDensity = 0.2;
double update_density(int64_t outputs) {
  return 0.28 * std::min(1.0, std::sqrt(outputs / 128.0));
}

// The nonzeros in a row of `matrix`, by a sample. It stops once that is known to exceed `enough`.
// Rows of zeros do not count, since the register tile skips those too.
template <class R>
double mean_nonzeros(const SparseKernels<R>& kernels, Matrix<const R> matrix, double enough) {
  constexpr int64_t kPiece = 512;
  const int64_t samples = std::min<int64_t>(matrix.rows, 64);
  int32_t places[kPiece + kSparsePadding];
  int64_t found = 0, live = 0;
  for (int64_t sample = 0; sample < samples && found <= enough * samples; ++sample) {
    // Multiples of the golden ratio are evenly spread at any length, and follow no period.
    const uint64_t turn = static_cast<uint32_t>((sample + 1) * 0x9e3779b9);
    const R* const row = matrix[turn * matrix.rows >> 32];
    const int64_t before = found;
    for (int64_t first = 0; first < matrix.width; first += kPiece)
      found += kernels.list_nonzeros(row + first, std::min(kPiece, matrix.width - first), places);
    live += found > before;
  }
  return live ? 1.0 * found / live : matrix.width;
}

// Transposes through blocks that stay in L1. Returns whether every weight is finite.
template <class R>
bool copy_by_input(const Weight<R>& weight, Range inputs, Matrix<R> to) {
  int not_finite = 0;
  for (int64_t first = 0; first < weight.outputs; first += 16) {
    const int64_t last = std::min(first + 16, weight.outputs);
    for (int64_t input = inputs.begin; input < inputs.end; ++input) {
      for (int64_t output = first; output < last; ++output)
        to[input][output] = weight(output, input);
    }
  }
  for (int64_t input = inputs.begin; input < inputs.end; ++input) {
    for (int64_t output = 0; output < weight.outputs; ++output)
      not_finite |= to[input][output] * 0 != 0;
  }
  return !not_finite;
}

// out(column of sparse, column of dense) = the sum over the rows of their products.
template <class R, class Out>
void sum_outer_products(const Cpu& cpu, Matrix<const R> sparse, double nonzeros,
                        Matrix<const R> dense, int64_t group_nodes, const Out& out) {
  const SparseKernels<R>& kernels = cpu.kernels<SparseKernels<R>>();
  const int64_t groups = ceil_div(sparse.rows, group_nodes);
  const int64_t stride = round_up(dense.width, kSparsePadding);
  Team team = cpu.team(sparse.rows * (sparse.width + (1 + nonzeros) * stride) / 8);
  // Few nodes make few groups, so the threads then share the columns instead, which changes no sum.
  const int64_t blocks = std::min(ceil_div(2 * team.size() - 1, groups), sparse.width);
  const Buffer<R> storage(groups * sparse.width * stride);
  const PerWorker<int32_t> places(team, sparse.width + kSparsePadding);
  const auto partial = [&](int64_t group) {
    return Matrix<R>{storage.data() + group * sparse.width * stride, sparse.width, stride, stride};
  };

  team.run([&](Worker& worker) {
    worker.share(groups * blocks, [&](int64_t task) {
      const Range nodes = Range{0, sparse.rows}.piece(task / blocks, group_nodes);
      const Range columns = Range{0, sparse.width}.part(task % blocks, blocks);
      const Matrix<R> total = partial(task / blocks).row_range(columns);
      std::fill_n(total.data, total.rows * stride, 0);
      kernels.add_outer_products(sparse.row_range(nodes).columns(columns), dense.row_range(nodes),
                                 total, places.of(worker));
    });
    worker.share(ceil_div(sparse.width, kCacheLine), [&](int64_t task) {
      const Range rows = Range{0, sparse.width}.piece(task, kCacheLine);
      const Matrix<R> total = partial(0);
      for (int64_t group = 1; group < groups; ++group) {
        std::transform(total[rows.begin], total[rows.end], partial(group)[rows.begin],
                       total[rows.begin], std::plus<R>());
      }
      for (int64_t column = 0; column < dense.width; ++column) {
        for (int64_t row = rows.begin; row < rows.end; ++row) out(row, column) = total[row][column];
      }
    });
  });
}

}  // namespace

template <class R>
bool try_sparse_update(const Cpu& cpu, Matrix<const R> x, const Dense<R>& dense, Matrix<R> out) {
  const SparseKernels<R>& kernels = cpu.kernels<SparseKernels<R>>();
  const int64_t stride = round_up(out.width, kSparsePadding);
  const double enough = dense.depth() * update_density(stride);
  double nonzeros = mean_nonzeros(kernels, x, enough);
  if (dense.root) nonzeros += mean_nonzeros(kernels, dense.root, enough - nonzeros);
  if (nonzeros >= enough) return false;

  Team team = cpu.team(x.rows * (dense.depth() + (1 + nonzeros) * stride) / 8);
  const Buffer<R> storage((1 + dense.depth()) * stride);
  const Matrix<R> weights{storage.data(), 1 + dense.depth(), out.width, stride};
  for (int64_t output = 0; output < out.width; ++output)
    weights[0][output] = dense.bias ? dense.bias[output] : 0;
  const SparseUpdate<R> job{x, dense.root, weights.read_only(), dense.relu, out};
  const PerWorker<int32_t> places(team, dense.depth() + kSparsePadding);
  const int64_t tasks = team.task_count();
  std::atomic<bool> finite = true;

  team.run([&](Worker& worker) {
    worker.share(tasks, [&](int64_t task) {
      const auto copy = [&](const Weight<R>& weight, int64_t first_row) {
        return copy_by_input(weight, Range{0, weight.inputs}.part(task, tasks),
                             weights.row_range({first_row, weights.rows}));
      };
      if (!copy(dense.weight, 1) || !copy(dense.root_weight, 1 + x.width)) finite = false;
    });
    worker.share(finite ? tasks : 0, [&](int64_t task) {
      kernels.update_rows(job, Range{0, x.rows}.part(task, tasks), places.of(worker));
    });
  });
  return finite;
}

template <class R>
bool try_sparse_weight_gradient(const Cpu& cpu, Matrix<const R> grad, Matrix<const R> x,
                                int64_t group_nodes, Matrix<R> out) {
  if (x.rows == 0) return false;
  const SparseKernels<R>& kernels = cpu.kernels<SparseKernels<R>>();
  // Multiply-adds for each node, padding included. So a bias's gradient, whose `grad` is one column
  // of ones, comes here too.
  const double x_width = round_up(x.width, kSparsePadding),
               grad_width = round_up(grad.width, kSparsePadding);
  const double enough = round_up(grad.width, kStripRows) * x_width * kGradientDensity;
  const double in_grad = mean_nonzeros(kernels, grad, enough / x_width);
  const double in_x = mean_nonzeros(kernels, x, enough / grad_width);
  if (std::min(in_grad * x_width, in_x * grad_width) > enough) return false;
  if (in_grad * x_width <= in_x * grad_width) {
    sum_outer_products(cpu, grad, in_grad, x, group_nodes,
                       [&](int64_t output, int64_t input) -> R& { return out[output][input]; });
  } else {
    sum_outer_products(cpu, x, in_x, grad, group_nodes,
                       [&](int64_t input, int64_t output) -> R& { return out[output][input]; });
  }
  return true;
}

template <class R>
bool may_skip_zeros(const Cpu& cpu, Matrix<const R> grad, Matrix<const R> x) {
  const auto is_sparse = [&](Matrix<const R> matrix) {
    const double enough = matrix.width * kGradientDensity;
    return mean_nonzeros(cpu.kernels<SparseKernels<R>>(), matrix, enough) < enough;
  };
  return is_sparse(grad) || is_sparse(x);
}

#define FRONTGI_INSTANTIATE(R)                                                                    \
  template bool may_skip_zeros(const Cpu&, Matrix<const R>, Matrix<const R>);                     \
  template bool try_sparse_update(const Cpu&, Matrix<const R>, const Dense<R>&, Matrix<R>);       \
  template bool try_sparse_weight_gradient(const Cpu&, Matrix<const R>, Matrix<const R>, int64_t, \
                                           Matrix<R>);
FRONTGI_FOR_EACH_REAL(FRONTGI_INSTANTIATE)

}  // namespace frontgi
