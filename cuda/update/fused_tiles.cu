// Aggregates and multiplies in one kernel, on tensor cores. The weights stay in shared memory. Each
// warp gathers 16 rows into a tile of its own and multiplies them, so after the start no warp waits
// for another. A long row would hold its warp up, so the walker has aggregated those beforehand.

#include "cuda/aggregate/programs.h"
#include "programs/dense_jobs.h"

namespace frontgi::gpu {
namespace {

constexpr int kTileRows = 16, kMostWarps = 24, kLeastWarps = 8, kMostRowBytes = 256;

// Shared memory is counted in packets, which a product takes two at a time.
template <class T>
using Word = Packet<T, kFullPacket<T>>;

// A dense layer's part of shared memory. A row of its weights or of a tile has the input's words,
// then the root's, then zeros. The odd stride puts adjacent rows in different banks.
struct Stage {
  int input_words = 0, depth = 0, outputs = 0;  // the last is a multiple of 16

  template <class T>
  static Stage of(const Dense<T>& dense) {
    const auto words = [](int64_t inputs) { return int(ceil_div(inputs, kFullPacket<T>)); };
    const int input_words = words(dense.weight.inputs);
    return {input_words, int(round_up(input_words + words(dense.root_weight.inputs), 2)),
            int(round_up(dense.weight.outputs, 16))};
  }

  FRONTGI_HOST_DEVICE int stride() const { return depth ? depth + 1 : 0; }
  FRONTGI_HOST_DEVICE int weight_words() const { return outputs * stride(); }
  FRONTGI_HOST_DEVICE int words() const { return weight_words() + outputs / 4; }  // with the bias
};

template <class T>
struct Fused {
  Aggregation<T> job;
  Tasks tasks;
  Update<T> update;
  Stage first, second;
  int lane_bits;
  Matrix<const T> long_rows;
  Matrix<T> out;

  FRONTGI_HOST_DEVICE int common_words() const { return first.words() + second.words(); }
  FRONTGI_HOST_DEVICE int warp_words() const {
    return kTileRows * (first.stride() + second.stride());
  }
};

// By the whole block, which reads in the order of memory whether or not the weight is transposed.
template <class T>
FRONTGI_INLINE void load_weight(const Weight<T>& weight, Word<T>* words, int stride) {
  const int inputs = weight.inputs, outputs = weight.outputs;
  const bool is_transposed = weight.output_stride < weight.input_stride;
  for (int item = threadIdx.x; item < inputs * outputs; item += blockDim.x) {
    const int output = is_transposed ? item % outputs : item / inputs,
              input = is_transposed ? item / outputs : item % inputs;
    T value = weight(output, input);
    if constexpr (std::is_same_v<T, float>) value = to_tf32(value);
    reinterpret_cast<T*>(words + output * stride)[input] = value;
  }
}

template <class T>
FRONTGI_INLINE void load_stage(const Dense<T>& dense, Stage stage, Word<T>* words) {
  load_weight(dense.weight, words, stage.stride());
  load_weight(dense.root_weight, words + stage.input_words, stage.stride());
  float* const bias = reinterpret_cast<float*>(words + stage.weight_words());
  for (int output = threadIdx.x; dense.bias && output < dense.weight.outputs; output += blockDim.x)
    bias[output] = dense.bias[output];
}

// By one warp. The outputs are taken in an order that leaves each lane four adjacent ones.
template <class T>
FRONTGI_INLINE void multiply_tile(const Word<T>* tile, Stage stage, const Word<T>* weights,
                                  bool rectifies, Matrix<T> out) {
  constexpr int kRuns = 4;  // of 16 outputs each, in 32 registers
  const int lane = lane_index(), stride = stage.stride(), width = out.width;
  const float* const bias = reinterpret_cast<const float*>(weights + stage.weight_words());
  tile += lane % 16 * stride + lane / 16;
  weights += (lane % 8 / 2 * 4 + lane % 2 + lane / 16 * 2) * stride + lane / 8 % 2;
  FRONTGI_ROLLED
  for (int column = 0; column < stage.outputs; column += 16 * kRuns) {
    float sums[kRuns][2][4] = {};  // for rows lane / 4, and 8 further
    FRONTGI_ROLLED
    for (int word = 0; word < stage.depth; word += 2) {
      uint32_t rows[4], columns[4];
      load_fragments(rows, tile + word);
      if constexpr (std::is_same_v<T, float>) {
        FRONTGI_UNROLL
        for (uint32_t& bits : rows)
          bits = std::bit_cast<uint32_t>(to_tf32(std::bit_cast<float>(bits)));
      }
      FRONTGI_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        if (column + 16 * run >= stage.outputs) break;
        load_fragments(columns, weights + (column + 16 * run) * stride + word);
        multiply_16_by_8<T>(rows, {columns[0], columns[1]}, sums[run][0], sums[run][1]);
        multiply_16_by_8<T>(rows, {columns[2], columns[3]}, sums[run][0] + 2, sums[run][1] + 2);
      }
    }
    FRONTGI_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      const int first = column + 16 * run + lane % 4 * 4;
      if (first >= width) break;
      const Packet<float, 4> offset = load_packet<4>(bias + first);
      FRONTGI_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int row = lane / 4 + 8 * half;
        if (row >= out.rows) break;
        float (&values)[4] = sums[run][half];
        FRONTGI_UNROLL
        for (int c = 0; c < 4; ++c) {
          values[c] += offset.at[c];
          if (rectifies) values[c] = relu(values[c]);
        }
        T* const to = address(out, row, first);
        if (width % 4 == 0) {
          store_packet(to, values);
        } else {
          FRONTGI_UNROLL
          for (int c = 0; c < 4; ++c) {
            if (first + c < width) to[c] = narrow<T>(values[c]);
          }
        }
      }
    }
  }
}

// One warp aggregates a tile. Its groups of lanes share out the rows.
template <class W, class T>
FRONTGI_INLINE void gather_tile(const Fused<T>& fused, uint32_t first, uint32_t rows,
                                Word<T>* tile) {
  constexpr int kCount = kFullPacket<T>;
  const Tasks& tasks = fused.tasks;
  const Matrix<const T>& root = fused.update.first.root;
  const uint32_t lanes = 1 << fused.lane_bits, word = lane_index() & (lanes - 1),
                 stride = fused.first.stride(), words = fused.first.input_words;
  const uint32_t begin = (lane_index() - word) / 2, end = lesser(begin + lanes / 2, rows);
  for (uint32_t row = begin; row < end; ++row) {
    FRONTGI_ROLLED
    for (uint32_t at = word; at * kCount < root.width; at += lanes)
      start_copy(tile + row * stride + words + at, address(root, first + row, at * kCount));
  }

  const uint32_t asked = first + lesser<uint32_t>(lane_index(), rows - 1);
  const EdgeRange edges = tasks.edges_of(asked);
  require_rowptr(edges.begin <= edges.end && edges.end <= tasks.edges &&
                 (asked > 0 || edges.begin == 0) &&
                 (asked < tasks.rows - 1 || edges.end == tasks.edges));
  const uint32_t are_long = __ballot_sync(kAllLanes, edges.size() > tasks.cut);

  if (word < words) {
    const Stream<W> stream(fused.job, tasks, word);
    const Sink<T> sink{{reinterpret_cast<T*>(tile), kTileRows, words * kCount, stride * kCount}};
    FRONTGI_ROLLED
    for (uint32_t row = begin; row < end; ++row) {
      const uint32_t stop = row + __ffs((are_long | 1 << end) >> row) - 1;
      stream.run({first + row, tasks.rowptr[first + row]},
                 {first + stop, tasks.rowptr[first + stop]},
                 [&](typename W::State& state, uint32_t ended, EdgeRange its_edges) {
                   stream.finish(state, ended, its_edges, sink, ended - first);
                 });
      if ((row = stop) < end)
        start_copy(tile + row * stride + word,
                   address(fused.long_rows, first + row, word * kCount));
    }
  }
  finish_copies();
}

template <class W, class T>
__global__ void __launch_bounds__(kMostWarps* kWarp, 1)
    fused_tiles(const __grid_constant__ Fused<T> fused) {
  if constexpr (kHasTensorCores<T>) {
    const Update<T>& update = fused.update;
    const uint32_t warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
    Word<T>*const weights = reinterpret_cast<Word<T>*>(shared_memory()),
                  *const second_weights = weights + fused.first.words(),
                  *const tile = weights + fused.common_words() + warp * fused.warp_words(),
                  *const hidden = tile + kTileRows * fused.first.stride();
    const uint32_t all_words = fused.common_words() + warps * fused.warp_words();
    for (uint32_t word = threadIdx.x; word < all_words; word += blockDim.x) weights[word] = {};
    __syncthreads();
    load_stage(update.first, fused.first, weights);
    if (update.has_second) load_stage(update.second, fused.second, second_weights);
    __syncthreads();

    FRONTGI_ROLLED
    for (uint32_t first = (blockIdx.x * warps + warp) * kTileRows; first < fused.tasks.rows;
         first += gridDim.x * warps * kTileRows) {
      const uint32_t rows = lesser<uint32_t>(fused.tasks.rows - first, kTileRows);
      const Matrix<T> out = fused.out.row_range({first, first + rows});
      gather_tile<W>(fused, first, rows, tile);
      __syncwarp();
      if (update.has_second) {
        multiply_tile(tile, fused.first, weights, update.first.relu,
                      {reinterpret_cast<T*>(hidden), rows, update.first.weight.outputs,
                       fused.second.stride() * kFullPacket<T>});
        __syncwarp();
        multiply_tile(hidden, fused.second, second_weights, update.second.relu, out);
      } else {
        multiply_tile(tile, fused.first, weights, update.first.relu, out);
      }
      __syncwarp();
    }
  }
}

// Where fusion was measured to win. In a dense graph, the aggregate is small beside the gather.
template <class T>
bool suits_tiles(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& update) {
  const auto is_narrow = [](int64_t width) {
    return width > 0 && width * sizeof(T) <= kMostRowBytes;
  };
  const Dense<T>& first = update.first;
  const bool has_tensor_cores = gpu.limits.architecture >= (std::is_same_v<T, Half> ? 75 : 80) &&
                                (sizeof(T) == 2 || gpu.allows_tf32);
  return has_tensor_cores && !job.picks_winner() && job.graph.edges <= 20 * job.graph.targets &&
         is_narrow(job.x.width) && is_narrow(first.weight.outputs) &&
         (!first.root || is_narrow(first.root.width)) &&
         (!update.has_second || is_narrow(update.second.weight.outputs)) && allows_packets(job) &&
         has_packets_of(first.root, kFullPacket<T>);
}

}  // namespace

template <class T>
bool try_fused_tiles(const Gpu& gpu, const Aggregation<T>& job, const Update<T>& update,
                     Matrix<T> out) {
  if constexpr (std::is_same_v<T, double>) {
    return false;
  } else {
    if (!suits_tiles(gpu, job, update)) return false;
    const Stage first = Stage::of(update.first);
    Fused<T> fused{job,
                   {},
                   update,
                   first,
                   update.has_second ? Stage::of(update.second) : Stage{},
                   log2_of(std::max(lanes_for(first.input_words), 2)),
                   {},
                   out};
    const int64_t fitting =
        (gpu.limits.shared_bytes / 16 - fused.common_words()) / fused.warp_words();
    if (fitting < kLeastWarps) return false;
    const int64_t tiles = ceil_div(out.rows, kTileRows), blocks = gpu.limits.multiprocessors;
    const int warps = std::clamp<int64_t>(ceil_div(tiles, blocks), kLeastWarps,
                                          std::min<int64_t>(fitting, kMostWarps));

    using General = Walked<Sum, kFullPacket<T>, T, AnyFactors>;
    const GraphTasks tasks(gpu, job.graph);
    fused.tasks = tasks.view();
    const DeviceBuffer<T> room(gpu, fused.tasks.cuts_rows() ? out.rows * job.width() : 0);
    const Matrix<T> long_rows{room.data(), out.rows, job.width(), job.width()};
    if (long_rows) walk<General, General, true>(gpu, job, fused.tasks, Sink<T>{long_rows});
    fused.long_rows = long_rows.read_only();

    const bool is_plain = !job.edge_weight && !job.source_scale && !job.loop_weight;
    using Plain = Walked<Sum, kFullPacket<T>, T, Factors<kAbsent, kAbsent, kTermsAndMean>>;
    const Grid grid{std::min(blocks, ceil_div(tiles, warps)), warps * kWarp,
                    16 * (fused.common_words() + warps * fused.warp_words())};
    launch(gpu, "fused_tiles", grid, is_plain ? fused_tiles<Plain, T> : fused_tiles<General, T>,
           fused);
    return true;
  }
}

#define FRONTGI_INSTANTIATE(T) \
  template bool try_fused_tiles(const Gpu&, const Aggregation<T>&, const Update<T>&, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
