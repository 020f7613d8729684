// The entry points of the CUDA kernels. Each mirrors the CPU function of the same name.
#pragma once

#include "cuda/runtime/gpu.h"
#include "programs/aggregation_jobs.h"
#include "programs/attention_jobs.h"
#include "programs/dense_jobs.h"
#include "programs/epilogue_jobs.h"
#include "programs/formula.h"
#include "programs/graph_jobs.h"
#include "programs/knn_jobs.h"
#include "programs/lattice.h"
#include "programs/message_jobs.h"
#include "programs/point_jobs.h"

namespace frontgi::gpu {

// These never wait. A bad index fails an assertion on the device.
void build_csr(const Gpu& gpu, const EdgeList& list, CsrOutput out);
bool is_converted_in_one_launch(const Gpu& gpu, const EdgeList& list);
void convert_graph(const Gpu& gpu, const Conversion& job);  // waits only if the job allows it
void convert_again(const Gpu& gpu, const Conversion& job, const Conversion& earlier);
void divide_into_tasks(const Gpu& gpu, const Csr& graph, CsrOutput out);
void transpose_csr(const Gpu& gpu, const Csr& graph, CsrOutput out);
template <class R>
void gcn_norm(const Gpu& gpu, const GcnNorm<R>& job);
template <class T>
void aggregate(const Gpu& gpu, const Aggregation<T>& job, Sink<T> out);
template <class T>
void mean_and_max(const Gpu& gpu, const MeanAndMax<T>& job, Sink<T> out);
template <class T>
void edge_dot(const Gpu& gpu, const EdgeDot<T>& job);
template <class T>
bool try_fused_tiles(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& update,
                     Matrix<T> out);
template <class T>
void epilogue(const Gpu& gpu, const Epilogue<T>& job, Matrix<Real<T>> moments,
              Matrix<const T> residual, Matrix<T> out, Matrix<uint16_t> signs);
template <class T>
void epilogue_backward(const Gpu& gpu, const Epilogue<T>& job, Matrix<const Real<T>> moments,
                       Matrix<const uint16_t> signs, Matrix<const T> grad,
                       const EpilogueGradients<T>& of);
inline void validate_slots(const Gpu&, const Slots&) {}
template <class T>
void edge_scores(const Gpu& gpu, const EdgeScores<T>& job);
template <class T>
void edge_gates(const Gpu& gpu, const EdgeGates<T>& job);
template <class R>
void edge_softmax(const Gpu& gpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> weights);
template <class R>
void edge_softmax_backward(const Gpu& gpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> of_scores,
                           Matrix<R> of_target_term);
template <class T>
void head_sum(const Gpu& gpu, const HeadSum<T>& job, Matrix<T> out);
template <class T>
void gated_sum(const Gpu& gpu, const GatedSum<T>& job, Matrix<T> out);
template <class T>
void message_sum(const Gpu& gpu, const Messages<T>& job, Matrix<T> out);
template <class T>
void message_statistics(const Gpu& gpu, const Messages<T>& job, Sink<Real<T>> out);
template <class T>
void message_gradients(const Gpu& gpu, const MessageGradients<T>& job, Matrix<T> of_x);
template <class R>
void run_formula(const Gpu& gpu, const Formula<R>& formula, const Csr& groups);
template <class T>
void gravnet_reduce(const Gpu& gpu, const GravNetReduction<T>& job);
inline constexpr int kMostGravNetColumns = 128;
template <class T>
void gravnet_backward(const Gpu& gpu, const GravNetReduction<T>& table, Matrix<const T> grad,
                      Matrix<T> of_h, Real<T>* of_distance);
void subtract_origin(const Gpu& gpu, Matrix<const int64_t> points, const int64_t* origin,
                     Matrix<double> out);
void list_edges(const Gpu& gpu, Matrix<const int64_t> table, int64_t* neighbour, int64_t* query);
void neighbour_col(const Gpu& gpu, Matrix<const int64_t> index, int64_t sources, int32_t* col);
template <class R>
void repulsion(const Gpu& gpu, const Repulsion<R>& job);

// These wait to validate, and again to learn the size of a result.
template <class R>
void farthest_points(const Gpu& gpu, const Sampling<R>& job, const AllocatePicks& allocate);
template <class R>
void claim_balls(const Gpu& gpu, const Claiming<R>& job);
void periodic_edges(const Gpu& gpu, PeriodicSearch job, const AllocateEdges& allocate);

// Waits once, unless the job forbids it.
template <class T>
SearchReport select_knn(const Gpu& gpu, const Search<T>& job, Neighbours<Real<T>> out);

}  // namespace frontgi::gpu
