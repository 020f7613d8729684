// A block aggregates a tile of rows into shared memory and multiplies it there. The weights come
// from the cache, so that several blocks fit a multiprocessor and one gathers while another
// multiplies.

#include "cuda/aggregate/programs.h"
#include "cuda/kernels.h"
#include "cuda/update/packed_dense.h"

namespace frontgi::gpu {
namespace {

constexpr int kPatchRows = 32, kWarps = kWalkThreads / kWarp;

template <class W, class T>
struct Fused {
  Aggregation<T> job;
  Hubs<typename W::State> hubs;
  Slices slices;
  Update<T> update;
  Strips<T> first, second;
  int tile_rows;
  Matrix<T> out;
};

// The warps take the patches in turn. Neighbours share a strip, whose weights are then in L1.
template <class T>
FRONTGI_INLINE void multiply_tile(Tile<T> input, const Dense<T>& dense, const Strips<T>& strips,
                                  Matrix<T> out) {
  const int high = ceil_div(out.rows, kPatchRows), patches = high * ceil_div(out.width, kStrip);
  FRONTGI_ROLLED
  for (int index = threadIdx.x / kWarp; index < patches; index += kWarps) {
    const int first_row = index % high * kPatchRows, strip = index / high;
    Patch<T, kPatchRows> patch;
    patch.add(input.from(first_row, 0), strips, strip, 0, strips.steps);
    patch.write(dense.bias, dense.relu, out.row_range({first_row, out.rows}), strip);
  }
}

template <class W, class T>
__global__ void __launch_bounds__(kWalkThreads, 3)
    fused_tiles(const __grid_constant__ Fused<W, T> fused) {
  const Update<T>& update = fused.update;
  const Range rows = Range{0, fused.out.rows}.piece(blockIdx.x, fused.tile_rows);
  const int32_t first = rows.begin, end = rows.end, width = fused.job.width();
  const Tile<T> input{reinterpret_cast<T*>(shared_memory() + W::kSharedBytes),
                      Tile<T>::stride_for(fused.first.steps)};
  const Tile<T> hidden{input.from(fused.tile_rows, 0).data,
                       Tile<T>::stride_for(fused.second.steps)};

  // The root's rows, and zeros in the last step of what is written later.
  const int root_step = steps_of<T>(width);
  input.from(0, root_step - 1).fill(fused.tile_rows, 1, {}, true);
  input.from(0, root_step)
      .fill(fused.tile_rows, fused.first.steps - root_step, update.first.root.row_range(rows),
            has_packets_of(update.first.root, kFullPacket<T>));
  if (update.has_second) hidden.from(0, fused.second.steps - 1).fill(fused.tile_rows, 1, {}, true);
  __syncthreads();

  const int at_once = fused.slices.rows_per_block();
  for (int slice = 0; slice < fused.slices.count; ++slice) {
    BlockWalk<W> walk(fused.job, fused.hubs, fused.slices.lane_bits, slice);
    for (int done = 0; done < end - first; done += at_once) {
      walk.walk_rows(first + done, first + lesser(done + at_once, end - first),
                     Sink<T>{input.view(fused.tile_rows, width)}, first);
    }
  }

  __syncthreads();
  if (update.has_second) {
    multiply_tile(input, update.first, fused.first,
                  hidden.view(end - first, update.second.depth()));
    __syncthreads();
  }
  multiply_tile(update.has_second ? hidden : input,
                update.has_second ? update.second : update.first,
                update.has_second ? fused.second : fused.first, fused.out.row_range(rows));
}

// The rows of a tile, or 0 where fusion does not fit or does not pay.
template <class T>
int fused_rows(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& update,
               int64_t row_bytes) {
  // Beyond these widths the product outweighs the gather, and a kernel of its own does it better.
  const int64_t widest = sizeof(T) == 2 || gpu.allows_tf32 ? 256 : 128;
  const auto suits = [&](int64_t width) { return width > 0 && width <= widest; };
  if (!suits(job.x.width) || !suits(update.first.weight.outputs) ||
      update.first.root.width > widest ||
      (update.has_second && !suits(update.second.weight.outputs)) || !allows_packets(job))
    return 0;
  // In a dense graph the aggregate is small beside the gather, which wants slices and more warps.
  if (job.graph.edges >= 16 * job.graph.targets) return 0;
  constexpr int64_t kForMerging = 9 << 10;
  if (2 * (2 * kPatchRows * row_bytes + kForMerging) <= gpu.limits.shared_bytes)
    return 2 * kPatchRows;
  return kPatchRows * row_bytes + kForMerging <= gpu.limits.shared_bytes ? kPatchRows : 0;
}

template <class T>
bool try_fused(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& update, Matrix<T> out) {
  const auto bytes_of = [](const Dense<T>& dense) {
    return (steps_of(dense) | 1) * kStepWords * sizeof(Word<T>);
  };
  const int64_t row_bytes = bytes_of(update.first) + update.has_second * bytes_of(update.second);
  const int rows = fused_rows(gpu, job, update, row_bytes);
  if (rows == 0) return false;

  const PackedDense<T> first(gpu, update.first), second(gpu, update.second);
  const auto run = [&]<class W>(W) {
    const WalkedHubs<W> hubs(gpu, job);
    launch(gpu, "fused_tiles",
           Grid{ceil_div(out.rows, rows), kWalkThreads, W::kSharedBytes + rows * row_bytes},
           fused_tiles<W, T>,
           Fused<W, T>{job, hubs.view(), Slices::of<W>(job), update, first.strips(),
                       second.strips(), rows, out});
  };
  if (job.picks_winner()) {
    run(Walked<Extreme, kFullPacket<T>, T, AnyFactors>());
  } else {
    run(Walked<Sum, kFullPacket<T>, T, AnyFactors>());
  }
  return true;
}

}  // namespace

template <class T>
void aggregate_update(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& layers,
                      Matrix<T> out) {
  if (out.rows * out.width == 0) return;
  if constexpr (!std::is_same_v<T, double>) {  // whose sums would take too many registers
    if (try_fused(gpu, job, layers, out)) return;
  }
  DeviceBuffer<T> storage(gpu, out.rows * job.x.width);
  Matrix<T> input{storage.data(), out.rows, job.x.width, job.x.width};
  aggregate(gpu, job, Sink<T>{input});
  if (layers.has_second) {
    const int64_t width = layers.second.depth();
    const DeviceBuffer<T> hidden(gpu, out.rows * width);
    update(gpu, input.read_only(), layers.first, Matrix<T>{hidden.data(), out.rows, width, width});
    storage = hidden;
    input = {hidden.data(), out.rows, width, width};
  }
  update(gpu, input.read_only(), layers.has_second ? layers.second : layers.first, out);
}

#define FRONTGI_INSTANTIATE(T) \
  template void aggregate_update(const Gpu&, const Aggregation<T>&, const Update<T>&, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
