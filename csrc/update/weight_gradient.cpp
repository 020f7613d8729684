// grad^T * x, as a sum over groups of nodes.

#include <algorithm>

#include "programs/dense_jobs.h"
#include "runtime/cpu.h"
#include "update/node_sums.h"
#include "update/sparse.h"
#include "update/tile_updater.h"

namespace frontgi {
namespace {

// Each block copies its columns of both operands, so narrow blocks lose more to copying than wide
// ones lose to overflowing L2.
constexpr int64_t kBlockInputs = 1024, kBlockOutputs = 86 * kStripRows;

template <class T>
void multiply_block(const GemmKernels<T>& kernels, const Conversions<T>& conversions,
                    const SparseKernels<Real<T>>& sparse, Matrix<const T> grad, Matrix<const T> x,
                    Real<T>* scratch, Matrix<Real<T>> total, bool prefetches) {
  using R = Real<T>;
  Partials<R>::cleared(total);
  // Columns past the end of `grad` stay zero, and reach only the padding of `total`.
  const int64_t stride = padded_stride<R>(total.rows), chunk_nodes = std::min(kChunkNodes, x.rows);
  R* const panels = std::fill_n(scratch, chunk_nodes * stride, 0);
  for (int64_t chunk = 0; chunk * kChunkNodes < x.rows; ++chunk) {
    const Range nodes = Range{0, x.rows}.piece(chunk, kChunkNodes);
    const Matrix<R> left{scratch, nodes.size(), total.rows, stride};
    if constexpr (std::is_same_v<T, R>) {
      int32_t places[kChunkNodes];
      const LiveRows<R> live(sparse, grad.row_range(nodes), {}, x.row_range(nodes), places);
      if (live.are_few()) {
        R* const copy = panels + chunk_nodes * round_up(x.width, kernels.panel_width);
        kernels.pack_panels(
            live.gathered(x.row_range(nodes), {copy, 0, x.width, x.width}).read_only(), panels);
        if (live.count() > 0)
          kernels.add_outer_products(live.gathered(grad.row_range(nodes), left).read_only(), panels,
                                     total, {});
        continue;
      }
    }
    conversions.widen(grad.row_range(nodes), left);
    kernels.pack_panels(x.row_range(nodes), panels);
    const Range next = Range{nodes.end, x.rows}.piece(0, kChunkNodes);
    kernels.add_outer_products(
        left.read_only(), panels, total,
        prefetches ? Upcoming(grad.row_range(next), x.row_range(next)) : Upcoming());
  }
}

}  // namespace

template <class T>
void weight_gradient(const Cpu& cpu, Matrix<const T> grad, Matrix<const T> x, Matrix<T> out) {
  using R = Real<T>;
  if (out.rows == 0 || out.width == 0) return;
  const GemmKernels<T>& kernels = GemmKernels<T>::of(cpu);
  const Conversions<T>& conversions = cpu.kernels<Conversions<T>>();
  const int64_t group_nodes = nodes_per_group(x.rows, out.rows, out.width);
  if constexpr (std::is_same_v<T, R>) {
    if (try_sparse_weight_gradient(cpu, grad, x, group_nodes, out)) return;
  }
  const int64_t groups = std::max<int64_t>(ceil_div(x.rows, group_nodes), 1);
  const Partials<R> partials(cpu, groups, round_up(out.rows, kStripRows), out.width);
  const int64_t rows = partials.of(0).rows, width = partials.of(0).width;
  Team team = cpu.team(1.0 * x.rows * rows * width / kMultiplyAddsPerCycle);
  // Few nodes make few groups, so the threads then share the rows instead, which changes no sum.
  const int64_t column_blocks = ceil_div(width, kBlockInputs);
  const int64_t shares = ceil_div(2 * team.size() - 1, groups * column_blocks);
  const int64_t block_rows =
      round_up(ceil_div(rows, round_up(ceil_div(rows, kBlockOutputs), shares)), kStripRows);
  const int64_t row_blocks = ceil_div(rows, block_rows);
  const int64_t block_width = round_up(std::min(width, kBlockInputs), kernels.panel_width);
  const int64_t chunk_size = kChunkNodes * (padded_stride<R>(block_rows) + block_width);
  const PerWorker<R> scratch(team, chunk_size + kChunkNodes * block_width);
  // The next chunk is fetched during this one's products, if the core's cache has room for both.
  const int64_t held_bytes = (block_rows * block_width + 2 * chunk_size) * sizeof(R);
  const bool prefetches = cpu.switches.prefetch && held_bytes <= Topology::host().core_cache_bytes;

  team.run([&](Worker& worker) {
    worker.share(groups * row_blocks * column_blocks, [&](int64_t task) {
      const int64_t column_block = task % column_blocks,
                    row_block = task / column_blocks % row_blocks;
      const int64_t group = task / column_blocks / row_blocks;
      const Range nodes = Range{0, x.rows}.piece(group, group_nodes);
      multiply_block(
          kernels, conversions, cpu.kernels<SparseKernels<R>>(),
          grad.row_range(nodes).columns(Range{0, grad.width}.piece(row_block, block_rows)),
          x.row_range(nodes).columns(Range{0, x.width}.piece(column_block, kBlockInputs)),
          scratch.of(worker),
          partials.of(group)
              .row_range(Range{0, rows}.piece(row_block, block_rows))
              .columns(Range{0, width}.piece(column_block, kBlockInputs)),
          prefetches);
    });
    partials.add_up(worker, conversions, 0, out);
  });
}

#define FRONTGI_INSTANTIATE(T) \
  template void weight_gradient(const Cpu&, Matrix<const T>, Matrix<const T>, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
