// Where the weights suit shared memory, a block aggregates a tile of rows there and multiplies it
// in place. Blocks are persistent, so each loads the weights once.

#include "cuda/aggregate/programs.h"
#include "cuda/kernels.h"

namespace frontgi::gpu {
namespace {

constexpr int kThreads = 256, kTileRows = 64;

// A thread computes kQuad x kQuad outputs: 64 multiply-adds for eight reads of shared memory.
constexpr int kQuad = 4, kRowGroups = kTileRows / kQuad;

// Three such blocks fit a multiprocessor, so that one gathers while another multiplies.
constexpr int64_t kMostSharedBytes = 72 << 10;

// A dense layer in shared memory, as offsets in elements. All sizes are padded with zeros to quads.
struct SharedDense {
  int root_column, depth, outputs;
  int weights, input;  // the bias and then [depth][outputs]; [kTileRows][input_stride()]

  // The odd number of quads puts adjacent rows in different banks.
  FRONTGI_HOST_DEVICE int input_stride() const { return depth | kQuad; }
  FRONTGI_HOST_DEVICE int end() const { return input + kTileRows * input_stride(); }

  template <class T>
  static SharedDense at(int offset, const Dense<T>& dense) {
    const int root_column = round_up(dense.weight.inputs, kQuad),
              outputs = round_up(dense.weight.outputs, kQuad);
    const int depth = root_column + round_up(dense.root_weight.inputs, kQuad);
    return {root_column, depth, outputs, offset, offset + (1 + depth) * outputs};
  }
};

template <class T>
__device__ void load_dense(const Dense<T>& dense, SharedDense layout, Real<T>* shared) {
  for (int index = threadIdx.x; index < layout.end() - layout.weights; index += kThreads) {
    const int input = index / layout.outputs - 1, output = index % layout.outputs,
              root_input = input - layout.root_column;
    Real<T> value = 0;
    if (output < dense.weight.outputs) {
      if (input < 0) {
        value = dense.bias ? dense.bias[output] : 0;
      } else if (input < dense.weight.inputs) {
        value = widen(dense.weight(output, input));
      } else if (root_input >= 0 && root_input < dense.root_weight.inputs) {
        value = widen(dense.root_weight(output, root_input));
      }
    }
    shared[layout.weights + index] = value;
  }
}

// Calls emit(row, column, quad) for each quad of the tile's outputs.
template <class R, class Emit>
__device__ void multiply_tile(SharedDense layout, bool rectify, const R* shared, const Emit& emit) {
  const int column_groups = layout.outputs / kQuad;
  for (int item = threadIdx.x; item < kRowGroups * column_groups; item += kThreads) {
    const int first_row = item / column_groups, column = item % column_groups * kQuad;
    const R* weights = shared + layout.weights + column;
    const R* const input = shared + layout.input + first_row * layout.input_stride();
    const Packet<R, kQuad> bias = load_packet<kQuad>(weights);
    R sum[kQuad][kQuad];
    FRONTGI_UNROLL
    for (int cell = 0; cell < kQuad * kQuad; ++cell)
      sum[cell / kQuad][cell % kQuad] = bias.at[cell % kQuad];

    for (int k = 0; k < layout.depth; k += kQuad) {
      Packet<R, kQuad> left[kQuad];
      FRONTGI_UNROLL
      for (int row = 0; row < kQuad; ++row)
        left[row] = load_packet<kQuad>(input + row * kRowGroups * layout.input_stride() + k);
      FRONTGI_UNROLL
      for (int step = 0; step < kQuad; ++step) {
        const Packet<R, kQuad> right = load_packet<kQuad>(weights += layout.outputs);
        FRONTGI_UNROLL
        for (int cell = 0; cell < kQuad * kQuad; ++cell) {
          R& total = sum[cell / kQuad][cell % kQuad];
          total = std::fma(left[cell / kQuad].at[step], right.at[cell % kQuad], total);
        }
      }
    }
    FRONTGI_UNROLL
    for (int row = 0; row < kQuad; ++row) {
      FRONTGI_UNROLL
      for (int c = 0; c < kQuad; ++c) sum[row][c] = rectify ? relu(sum[row][c]) : sum[row][c];
      emit(first_row + row * kRowGroups, column, sum[row]);
    }
  }
}

// Only the columns that exist: padding must stay zero even beside an infinite input.
template <class T>
__device__ void store_quad(Matrix<T> out, int row, int column, const Real<T> (&quad)[kQuad]) {
  if (row >= out.rows) return;
  if (out.width % kQuad == 0) return store_packet(out[row] + column, quad);
  FRONTGI_UNROLL
  for (int c = 0; c < kQuad; ++c) {
    if (column + c < out.width) out[row][column + c] = narrow<T>(quad[c]);
  }
}

template <class W, class T>
struct Fused {
  Aggregation<T> job;
  Hubs<typename W::State> hubs;
  Update<T> update;
  SharedDense first, second;
  Matrix<T> out;
};

template <class W, class T>
__device__ void aggregate_tile(const Fused<W, T>& fused, Range rows, Real<T>* shared) {
  const auto for_each_packet = [&](int width, const auto& visit) {
    const int packets = width / W::kColumns;
    for (int item = threadIdx.x; item < rows.size() * packets; item += kThreads)
      visit(item / packets, item % packets * W::kColumns);
  };
  const Matrix<Real<T>> tile{shared, kTileRows, fused.first.depth, fused.first.input_stride()};
  const Matrix<const T> root = fused.update.first.root;
  for_each_packet(root.width, [&](int row, int column) {
    const typename W::Block block{column};
    const auto piece = block.read(root, rows.begin + row);
    Real<T> values[W::kColumns];
    block.each([&](int c) { values[c] = piece[c]; });
    block.write(tile.columns({fused.first.root_column, tile.width}), row, values);
  });
  for_each_packet(fused.job.x.width, [&](int row, int column) {
    RowWalk<W>(fused.job, rows.begin + row, column).walk_row(fused.hubs, Sink<Real<T>>{tile}, row);
  });
}

template <class W, class T>
__global__ void __launch_bounds__(kThreads) fused_tiles(const __grid_constant__ Fused<W, T> fused) {
  using R = Real<T>;
  R* const shared = reinterpret_cast<R*>(shared_memory());
  const Update<T>& update = fused.update;
  load_dense(update.first, fused.first, shared);
  if (update.has_second) load_dense(update.second, fused.second, shared);

  for (int64_t tile = blockIdx.x; tile * kTileRows < fused.out.rows; tile += gridDim.x) {
    const Range rows = Range{0, fused.out.rows}.piece(tile, kTileRows);
    __syncthreads();
    aggregate_tile(fused, rows, shared + fused.first.input);
    __syncthreads();
    if (update.has_second) {
      const Matrix<R> hidden{shared + fused.second.input, kTileRows, update.second.depth(),
                             fused.second.input_stride()};
      multiply_tile(fused.first, update.first.relu, shared,
                    [&](int row, int column, const R(&quad)[kQuad]) {
                      store_quad(hidden, row, column, quad);
                    });
      __syncthreads();
    }
    const Matrix<T> out = fused.out.row_range(rows);
    multiply_tile(
        update.has_second ? fused.second : fused.first,
        (update.has_second ? update.second : update.first).relu, shared,
        [&](int row, int column, const R(&quad)[kQuad]) { store_quad(out, row, column, quad); });
  }
}

// Returns false, having done nothing, where fusion does not fit or does not pay.
template <class T>
bool try_fused(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& update, Matrix<T> out) {
  constexpr int64_t kWidest = 1024;  // keeps the offsets below within int
  const int64_t hidden = update.first.weight.outputs;
  if (std::max({update.first.depth(), hidden, out.width}) > kWidest || hidden == 0) return false;
  const SharedDense first = SharedDense::at(0, update.first),
                    second = SharedDense::at(first.end(), update.second);
  const int64_t bytes = (update.has_second ? second : first).end() * sizeof(Real<T>);
  if (bytes > std::min<int64_t>(kMostSharedBytes, gpu.limits.shared_bytes)) return false;
  // In a dense graph the aggregate is small beside the gather, which wants every warp that fits.
  if (job.graph.edges > 12 * job.graph.targets) return false;

  const int64_t resident =
      gpu.limits.multiprocessors * std::clamp<int64_t>(gpu.limits.shared_bytes / bytes, 1, 4);
  const Grid grid{std::min(ceil_div(out.rows, kTileRows), resident), kThreads, bytes};
  const auto run = [&]<class W>(W) {
    const WalkedHubs<W> hubs(gpu, job);
    launch(gpu, "fused_tiles", grid, fused_tiles<W, T>,
           Fused<W, T>{job, hubs.view(), update, first, second, out});
  };
  constexpr int kFull = kFullPacket<T>;
  const bool full = allows_packets(job) && fit_blocks_of(kFull, update.first.root);
  if (job.picks_winner()) {
    full ? run(Walked<Extreme, kFull, T, AnyFactors>()) : run(Walked<Extreme, 1, T, AnyFactors>());
  } else {
    full ? run(Walked<Sum, kFull, T, AnyFactors>()) : run(Walked<Sum, 1, T, AnyFactors>());
  }
  return true;
}

}  // namespace

template <class T>
void aggregate_update(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& layers,
                      Matrix<T> out) {
  if (out.rows * out.width == 0 || try_fused(gpu, job, layers, out)) return;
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
