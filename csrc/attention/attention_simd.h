#include "walk/walk_simd.h"

#include "programs/gate.h"
#include "programs/head_sum_programs.h"
#include "programs/softmax_programs.h"

#include "attention/scores_simd.h"

// A block's weights must fit one vector, as those of any one vector do.
template <template <class...> class Program, int Vectors, class T, class Job, class Out>
void walk_by_head(const Job& job, const RowTask& task, Sink<Out> out) {
  job.heads() <= kLanes<Real<T>> ? walk_rows<Program, Vectors, T>(job, task, out)
                                 : walk_rows<Program, 1, T>(job, task, out);
}

template <class T>
constexpr AttentionKernels<T> kAttentionKernels{
    .edge_scores = edge_scores<T>,
    .edge_gates = edge_gates<T>,
    .softmax_totals = walk_rows<SoftmaxTotals, 1, Real<T>>,
    .softmax_weights = walk_rows<SoftmaxWeights, 1, Real<T>>,
    .mean_gradient = walk_rows<MeanGradient, 1, Real<T>>,
    .score_gradients = walk_rows<ScoreGradients, 1, Real<T>>,
    .head_sum = walk_by_head<SumByHead, 8, T>,
    .gated_sum = walk_by_head<SumOfGates, 4, T>,
};
