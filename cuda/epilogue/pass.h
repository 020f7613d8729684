// What the epilogue's two directions share: a thread's columns, as far as the activation.
#pragma once

#include "cuda/epilogue/columns.h"
#include "cuda/epilogue/dropout.h"
#include "cuda/walk/block.h"

namespace frontgi::gpu {

#include "programs/activations.h"

// What is compiled into a kernel. The first needs the fewest registers.
enum class Form {
  kRectifying,  // a norm by columns or none, and a ReLU or no activation
  kByColumns,   // the same norms, and any activation
  kByRows,      // a layer norm
};

// The steps of one launch. A batch norm needs its sums before it can write anything.
struct Steps {
  bool sums, writes;
};

template <class T>
struct Pass {
  Epilogue<T> job;
  Dropout<Real<T>> dropout;
  Tiling tiling;
  Steps steps;
  double* by_chunk;
};

// Of one row, under a layer norm. The last two are backward's.
template <class R>
struct RowTerms {
  R mean = 0, inverse = 1, gradient_mean = 0, gradient_along = 0;
};

template <class T, int Columns, Form F>
class OwnColumns {
 public:
  using R = Real<T>;
  using Block = PacketBlock<R, Columns>;
  using Piece = typename Block::template Piece<T>;

  // A thread past the last column reads the first ones, and writes nothing.
  FRONTGI_INLINE OwnColumns(const Pass<T>& pass, uint32_t packet)
      : are_real(packet * Columns < pass.tiling.width),
        block{are_real ? int32_t(packet * Columns) : 0},
        job_(pass.job) {}

  FRONTGI_INLINE R term(const R* by_column, int c, R absent) const {
    return by_column ? by_column[block.column + c] : absent;
  }

  // A batch norm's moments are those of x without its offset, which cancels unless it is not
  // finite.
  FRONTGI_INLINE void set_terms(int c, R mean, R variance) {
    const R offset = term(job_.offset, c, 0);
    const bool has_moments = job_.norm == Norm::kFixed || job_.norm == Norm::kBatch;
    centre[c] = (has_moments ? mean : 0) - (job_.norm == Norm::kBatch ? offset * 0 : offset);
    inverse[c] = has_moments && F != Form::kByRows ? 1 / std::sqrt(variance + job_.eps) : 1;
    weight[c] = term(job_.weight, c, 1), bias[c] = term(job_.bias, c, 0);
  }

  FRONTGI_INLINE R normed(const Piece& x, int c, const RowTerms<R>& row) const {
    const R centred = x[c] - centre[c];
    return F == Form::kByRows ? (centred - row.mean) * row.inverse : centred * inverse[c];
  }
  FRONTGI_INLINE R affine(R normed, int c) const { return std::fma(normed, weight[c], bias[c]); }

  FRONTGI_INLINE Activator<R, R> activator() const {
    if (F != Form::kRectifying) return {job_.activation, job_.alpha};
    return {job_.activation == Activation::kRelu ? Activation::kRelu : Activation::kNone, 0};
  }

  const bool are_real;
  const Block block;
  R centre[Columns], inverse[Columns], weight[Columns], bias[Columns];

 private:
  const Epilogue<T>& job_;
};

// The terms of a tile's rows, in shared memory. Up to a warp takes each row, and leaves it in the
// cache for the threads that own its columns. more(terms, row, mean_of) may add to the terms.
template <class T, int Columns, int Rows, class More>
FRONTGI_INLINE const RowTerms<Real<T>>* find_row_terms(const Pass<T>& pass, uint32_t first,
                                                       const More& more) {
  using R = Real<T>;
  const Tiling& tiling = pass.tiling;
  RowTerms<R>* const found = reinterpret_cast<RowTerms<R>*>(shared_memory());
  const int lanes = lesser(1 << tiling.lane_bits, kWarp), lane = threadIdx.x % lanes;
  __syncthreads();
  FRONTGI_ROLLED
  for (int at = threadIdx.x / lanes; at < Rows * tiling.groups(); at += kColumnThreads / lanes) {
    const uint32_t row = lesser(first + at, tiling.rows - 1);
    // Calls add(own, x, sums) for each packet, and gives the two sums over the width.
    const auto mean_of = [&](const auto& add) {
      R sums[2] = {};
      for (uint32_t packet = lane; packet * Columns < tiling.width; packet += lanes) {
        OwnColumns<T, Columns, Form::kByRows> own(pass, packet);
        own.block.each([&](int c) { own.set_terms(c, 0, 0); });
        add(own, own.block.read(pass.job.x, row), sums);
      }
      return Packet<R, 2>{sum_lanes(sums[0], lanes) / tiling.width,
                          sum_lanes(sums[1], lanes) / tiling.width};
    };
    RowTerms<R> terms;
    const auto moments = [&](const auto& own, const auto& x, R(&sums)[2]) {
      own.block.each([&](int c) {
        const R deviation = own.normed(x, c, terms);
        sums[0] += deviation, sums[1] = std::fma(deviation, deviation, sums[1]);
      });
    };
    terms.mean = mean_of(moments).at[0];
    terms.inverse = 1 / std::sqrt(mean_of(moments).at[1] + pass.job.eps);
    more(terms, row, mean_of);
    if (lane == 0) found[at] = terms;
  }
  __syncthreads();
  return found;
}

// Calls run.operator()<Columns, Form>() for the kernel that suits the job.
template <class T, class Run>
void choose_form(const Epilogue<T>& job, bool allows_packets, const Run& run) {
  const bool by_rows = job.norm == Norm::kLayer;
  if constexpr (!std::is_same_v<T, double>) {
    if (allows_packets && by_rows) return run.template operator()<4, Form::kByRows>();
    if (allows_packets && job.activation <= Activation::kRelu)
      return run.template operator()<4, Form::kRectifying>();
    if (allows_packets) return run.template operator()<4, Form::kByColumns>();
  }
  by_rows ? run.template operator()<1, Form::kByRows>()
          : run.template operator()<1, Form::kByColumns>();
}

}  // namespace frontgi::gpu
