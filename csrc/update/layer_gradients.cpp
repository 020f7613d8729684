// One pass where that pays: a chunk of the pulled-back gradient feeds every product while it is in
// the core's cache. Otherwise a kernel for each. Both ways give the same bits.

#include "update/layer_gradients.h"

#include "aggregate/aggregate_kernels.h"
#include "graph/validate.h"
#include "programs/aggregation_jobs.h"
#include "programs/dense_jobs.h"
#include "runtime/cpu.h"
#include "update/live_rows.h"
#include "update/node_sums.h"
#include "update/packed_dense.h"
#include "update/sparse.h"
#include "walk/walker.h"

namespace frontgi {
namespace {

template <class R>
class Backward {
 public:
  Backward(const Cpu& cpu, const LayerGradients<R>& job)
      : cpu_(cpu),
        job_(job),
        kernels_(GemmKernels<R>::of(cpu)),
        conversions_(cpu.kernels<Conversions<R>>()),
        nodes_{0, job.grad.rows},
        outputs_(job.grad.width),
        group_nodes_(nodes_per_group(nodes_.end, outputs_, job.x.width)),
        groups_(ceil_div(nodes_.end, group_nodes_)),
        of_bias_(cpu, groups_, 1, outputs_) {}

  void run() const {
    constexpr int64_t kWidest = 512;  // beyond which a chunk and its sums outgrow any L2
    const int64_t depth = outputs_ + job_.root_weight.inputs;
    const Csr graph = job_.back ? job_.back->graph : Csr{{}, {}, nodes_.end, nodes_.end};
    if (job_.back) validate(cpu_, graph);
    const Plan plan = cpu_.plan({graph, outputs_, sizeof(R), job_.back && job_.back->source_scale,
                                 job_.x.width, 2 * depth * job_.x.width, job_.x.width});
    Team team = cpu_.team(plan);
    const bool fuses = plan.strategy == Strategy::kNodes && groups_ >= 2 * team.size() - 1 &&
                       std::max(outputs_, job_.x.width) <= kWidest &&
                       !may_skip_zeros(cpu_, job_.grad, job_.x);
    fuses ? in_one_pass(team) : one_by_one(team);
  }

 private:
  // Adds g of these nodes to the bias's gradient, and writes it to `copy` if there is one.
  void take_gradient(int64_t group, Range nodes, Matrix<R> copy) const {
    kernels_.pull_back_and_sum(job_.grad.row_range(nodes), job_.rectified.row_range(nodes), copy,
                               of_bias_.of(group).data);
  }

  void in_one_pass(Team& team) const {
    // A chunk is [pulled, g], each padded with zeros to whole strips.
    const bool has_root = job_.root_weight.inputs > 0;
    const int64_t half = round_up(outputs_, kStripRows), width = (1 + has_root) * half;
    const int64_t stride = padded_stride<R>(width),
                  panels_width = round_up(job_.x.width, kernels_.panel_width);
    const PerWorker<R> scratch(team, kChunkNodes * (stride + 2 * panels_width));
    const PackedDense<R> dense(cpu_, team, {job_.weight, {}, job_.root_weight});
    const Partials<R> of_weights(cpu_, groups_, width, job_.x.width);
    const auto aggregate = cpu_.kernels<AggregateKernels<R>>().aggregate;
    const auto& sparse = cpu_.kernels<SparseKernels<R>>();
    const Walker walker(cpu_, team, job_.back ? job_.back->graph : Csr{}, {kChunkNodes, 1},
                        outputs_);

    const auto take_chunk = [&](const Worker& worker, int64_t group, Range nodes) {
      const Matrix<R> chunk{scratch.of(worker), nodes.size(), width, stride};
      const Matrix<R> pulled = chunk.columns({0, outputs_}),
                      own = has_root ? chunk.columns({half, half + outputs_}) : Matrix<R>{};
      if (job_.back) aggregate(*job_.back, walker.row_task(nodes), {pulled});
      take_gradient(group, nodes, job_.back ? own : pulled);

      R* const panels = chunk.data + kChunkNodes * stride;
      const Matrix<const R> x = job_.x.row_range(nodes);
      int32_t places[kChunkNodes];
      const auto live_rows = [&](Matrix<R> first, Matrix<R> second, Matrix<const R> partner) {
        return LiveRows<R>(sparse, first.read_only(), second.read_only(), partner, places);
      };
      // In a sampled batch, the nodes of a later hop get a gradient only along edges. The first
      // test spares other chunks an early read of x.
      const bool own_is_zero =
          has_root && live_rows(own, {}, {}).count() == 0 && live_rows(own, {}, x).count() == 0;
      const ZeroOperand zero = own_is_zero ? ZeroOperand::kRoot : ZeroOperand::kNone;
      const Range used{0, own_is_zero ? half : width};
      const Matrix<R> sums = of_weights.of(group).row_range(used);
      const LiveRows<R> live = own_is_zero ? live_rows(pulled, {}, {}) : live_rows(pulled, own, x);
      if (live.are_few()) {
        const Range few{0, live.count() + 1};
        const Matrix<R> rows{panels + kChunkNodes * panels_width, few.end, job_.x.width,
                             job_.x.width};
        live.gathered_with_zeros(chunk.read_only(), chunk);
        dense.multiply(worker, pulled.row_range(few).read_only(), own.row_range(few).read_only(),
                       rows, {}, zero);
        live.spread(rows.read_only(), job_.of_x.row_range(nodes));
        if (live.count() == 0) return;
        kernels_.pack_panels(live.gathered(x, rows).read_only(), panels);
        return kernels_.add_outer_products(
            chunk.row_range({0, live.count()}).columns(used).read_only(), panels, sums, {});
      }

      const Range next = Range{nodes.end, nodes_.end}.piece(0, kChunkNodes);
      const auto upcoming = [&](Matrix<const R> first, Matrix<const R> second) {
        return cpu_.switches.prefetch ? Upcoming(first, second) : Upcoming();
      };
      dense.multiply(worker, pulled.read_only(), own.read_only(), job_.of_x.row_range(nodes),
                     upcoming(x, {}), zero);
      kernels_.pack_panels(x, panels);
      kernels_.add_outer_products(
          chunk.columns(used).read_only(), panels, sums,
          upcoming(job_.grad.row_range(next), job_.rectified.row_range(next)));
    };

    team.run([&](Worker& worker) {
      dense.pack(worker);
      std::fill_n(scratch.of(worker), kChunkNodes * stride, 0);
      walker.share_hubs(worker, [&](const RowTask& task) { aggregate(*job_.back, task, {}); });
      worker.share(groups_, [&](int64_t group) {
        Partials<R>::cleared(of_weights.of(group));
        Partials<R>::cleared(of_bias_.of(group));
        const Range nodes = nodes_.piece(group, group_nodes_);
        for (int64_t chunk = 0; chunk * kChunkNodes < nodes.size(); ++chunk)
          take_chunk(worker, group, nodes.piece(chunk, kChunkNodes));
      });
      of_weights.add_up(worker, conversions_, 0, job_.of_weight);
      of_weights.add_up(worker, conversions_, half, job_.of_root_weight);
      of_bias_.add_up(worker, conversions_, 0, job_.of_bias);
    });
  }

  void one_by_one(Team& team) const {
    const Buffer<R> storage(job_.back || job_.rectified ? nodes_.end * outputs_ : 0);
    const Matrix<R> made{storage.data(), nodes_.end, outputs_, outputs_};
    if (job_.rectified || job_.of_bias) {
      team.run([&](Worker& worker) {
        worker.share(groups_, [&](int64_t group) {
          const Range nodes = nodes_.piece(group, group_nodes_);
          Partials<R>::cleared(of_bias_.of(group));
          take_gradient(group, nodes, job_.rectified ? made.row_range(nodes) : Matrix<R>{});
        });
        of_bias_.add_up(worker, conversions_, 0, job_.of_bias);
      });
    }
    if (job_.back) aggregate(cpu_, *job_.back, Sink<R>{made});
    const Matrix<const R> pulled = made ? made.read_only() : job_.grad,
                          root = job_.of_root_weight ? job_.grad : Matrix<const R>{};
    update(cpu_, pulled, Dense<R>{job_.weight, root, job_.root_weight}, job_.of_x);
    weight_gradient(cpu_, pulled, job_.x, job_.of_weight);
    if (root) weight_gradient(cpu_, root, job_.x, job_.of_root_weight);
  }

  const Cpu& cpu_;
  const LayerGradients<R>& job_;
  const GemmKernels<R>& kernels_;
  const Conversions<R>& conversions_;
  const Range nodes_;
  const int64_t outputs_, group_nodes_, groups_;
  const Partials<R> of_bias_;
};

}  // namespace

template <class R>
void layer_gradients(const Cpu& cpu, const LayerGradients<R>& job) {
  Backward<R>(cpu, job).run();
}

template void layer_gradients(const Cpu&, const LayerGradients<float>&);
template void layer_gradients(const Cpu&, const LayerGradients<double>&);

}  // namespace frontgi
