// Sums over the rows are taken in blocks whose size is fixed, and added up in order, in double.

#include "programs/epilogue_jobs.h"

#include <algorithm>
#include <cmath>

#include "epilogue/tasks.h"

namespace frontgi {
namespace {

// A block's sums are a fortieth of its size, and at a width of 1,024 it still fits L2.
constexpr int64_t kBlockRows = 128;

template <class T>
Team team_for(const Cpu& cpu, const Epilogue<T>& job, int64_t rows, int64_t width) {
  const double cycles_per_element = job.activation >= Activation::kElu ? 1.5 : 0.6;
  return cpu.team(rows * (12 + width * cycles_per_element));
}

// Runs visit(block, rows) for each block.
template <class Visit>
void share_blocks(Team& team, int64_t rows, const Visit& visit) {
  const int64_t blocks = ceil_div(rows, kBlockRows), tasks = std::min(blocks, team.task_count());
  team.share(tasks, [&](int64_t task) {
    const Range run = Range{0, blocks}.part(task, tasks);
    for (int64_t block = run.begin; block < run.end; ++block)
      visit(block, Range{0, rows}.piece(block, kBlockRows));
  });
}

// Rows with an entry for each column, and the padding that the kernels expect.
template <class R>
class PaddedRows {
 public:
  PaddedRows(int64_t rows, int64_t width)
      : stride_(round_up(width, kColumnPadding)),
        storage_(rows * stride_),
        matrix_{storage_.data(), rows, width, stride_} {}

  R* operator[](int64_t row) const { return matrix_[row]; }
  Matrix<const R> read_only() const { return matrix_.read_only(); }

  Matrix<R> zeroed(int64_t first, int64_t count) const {
    std::fill_n(matrix_[first], count * stride_, 0);
    return matrix_.row_range({first, first + count});
  }

 private:
  int64_t stride_;
  Buffer<R> storage_;
  Matrix<R> matrix_;
};

template <class T>
ColumnTerms<Real<T>> column_terms(const Epilogue<T>& job, Matrix<const Real<T>> moments,
                                  const PaddedRows<Real<T>>& room) {
  if (job.norm == Norm::kNone) return {};
  const auto terms = room.zeroed(0, 4);
  for (int64_t column = 0; column < terms.width; ++column) {
    if (job.norm != Norm::kLayer) {
      terms[0][column] = moments[0][column];
      terms[1][column] = 1 / std::sqrt(moments[1][column] + job.eps);
    }
    terms[2][column] = job.weight ? job.weight[column] : 1;
    terms[3][column] = job.bias ? job.bias[column] : 0;
  }
  return {terms[0], terms[1], terms[2], terms[3]};
}

template <class T>
void find_moments(const Cpu& cpu, Team& team, Matrix<const T> x, Matrix<Real<T>> moments) {
  using R = Real<T>;
  const auto block_moments = cpu.kernels<EpilogueKernels<T>>().block_moments;
  const int64_t blocks = ceil_div(x.rows, kBlockRows);
  const PaddedRows<R> partial(3 * blocks, x.width);
  share_blocks(team, x.rows, [&](int64_t block, Range rows) {
    block_moments(x.row_range(rows), partial.zeroed(3 * block, 3));
  });

  // Each block's sums are moved to the first block's centre.
  std::vector<double> deviations(x.width), squares(x.width);
  for (int64_t block = 0; block < blocks; ++block) {
    const double count = Range{0, x.rows}.piece(block, kBlockRows).size();
    const R *const centre = partial[3 * block], *const sum = partial[3 * block + 1],
                   *const square = partial[3 * block + 2], *const origin = partial[0];
    for (int64_t column = 0; column < x.width; ++column) {
      const double shift = double{centre[column]} - origin[column];
      deviations[column] += sum[column] + count * shift;
      squares[column] += square[column] + shift * (2.0 * sum[column] + count * shift);
    }
  }
  for (int64_t column = 0; column < x.width; ++column) {
    const double offset = deviations[column] / x.rows;
    moments[0][column] = partial[0][column] + offset;
    moments[1][column] = std::max(squares[column] / x.rows - offset * offset, 0.0);
  }
}

}  // namespace

template <class T>
void epilogue(const Cpu& cpu, const Epilogue<T>& job, Matrix<Real<T>> moments,
              Matrix<const T> residual, Matrix<T> out, Matrix<uint16_t> signs) {
  if (job.norm == Norm::kFixed && moments) {
    std::copy_n(job.mean, out.width, moments[0]);
    std::copy_n(job.variance, out.width, moments[1]);
  }
  if (out.rows == 0 || out.width == 0) return;
  Team team = team_for(cpu, job, out.rows, out.width);
  if (job.norm == Norm::kBatch) {
    find_moments(cpu, team, job.x, moments);
    for (int64_t column = 0; column < out.width; ++column)
      job.running.keep(column, moments[0][column], moments[1][column], out.rows);
  }
  const PaddedRows<Real<T>> room(job.norm == Norm::kNone ? 0 : 4, out.width);
  const ForwardTask<T> task{job, column_terms(job, moments.read_only(), room), residual, out,
                            signs};
  const auto forward = cpu.kernels<EpilogueKernels<T>>().forward;
  share_blocks(team, out.rows, [&](int64_t, Range rows) { forward(task, rows); });
}

template <class T>
void epilogue_backward(const Cpu& cpu, const Epilogue<T>& job, Matrix<const Real<T>> moments,
                       Matrix<const uint16_t> signs, Matrix<const T> grad,
                       const EpilogueGradients<T>& of) {
  using R = Real<T>;
  if (grad.width == 0) return;
  Team team = team_for(cpu, job, grad.rows, grad.width);
  const auto backward = cpu.kernels<EpilogueKernels<T>>().backward;
  const bool normed = job.norm != Norm::kNone;
  const int64_t blocks = ceil_div(grad.rows, kBlockRows), width = grad.width;
  const PaddedRows<R> room(normed ? 6 : 0, width), partial(normed ? 2 * blocks : 0, width);
  BackwardTask<T> task{job, column_terms(job, moments, room), signs, grad};

  // Only a batch norm needs the sums over all rows before it can write any.
  if (job.norm != Norm::kBatch) task.of_x = of.x;
  share_blocks(team, grad.rows, [&](int64_t block, Range rows) {
    backward(task, rows, normed ? partial.zeroed(2 * block, 2) : Matrix<R>{});
  });
  if (!normed) return;

  const Matrix<R> means = room.zeroed(4, 2);
  std::vector<double> total;
  for (int part = 0; part < 2; ++part) {
    total.assign(width, 0);
    for (int64_t block = 0; block < blocks; ++block) {
      const R* const sums = partial[2 * block + part];
      for (int64_t column = 0; column < width; ++column) total[column] += sums[column];
    }
    for (int64_t column = 0; column < width; ++column) {
      if (R* const wanted = part == 0 ? of.weight : of.bias) wanted[column] = total[column];
      means[part][column] = total[column] / std::max<int64_t>(grad.rows, 1);
    }
  }
  if (job.norm != Norm::kBatch) return;
  task.of_x = of.x;
  task.means = means.read_only();
  share_blocks(team, grad.rows, [&](int64_t, Range rows) { backward(task, rows, {}); });
}

#define FRONTGI_INSTANTIATE(T)                                                             \
  template void epilogue(const Cpu&, const Epilogue<T>&, Matrix<Real<T>>, Matrix<const T>, \
                         Matrix<T>, Matrix<uint16_t>);                                     \
  template void epilogue_backward(const Cpu&, const Epilogue<T>&, Matrix<const Real<T>>,   \
                                  Matrix<const uint16_t>, Matrix<const T>,                 \
                                  const EpilogueGradients<T>&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
