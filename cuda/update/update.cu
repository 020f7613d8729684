// Products that stand alone. cuBLAS takes those that it computes as documented in one pass, under
// torch's precision settings. It may add 16-bit partial sums in 16 bits, and its ReLU does not
// promise to pass NaN on, so the kernel here takes the rest.

#include "cuda/kernels.h"
#include "cuda/update/packed_dense.h"

namespace frontgi::gpu {
namespace {

// A block's warps stand two high and four wide, and take the depth 40 KiB of rows at a time.
constexpr int kWarpsHigh = 2, kWarpsWide = 4, kChunkSteps = 5;

// 64 registers of sums.
template <class T>
constexpr int kPatchRows = 256 / sizeof(Real<T>);

template <class T>
struct Product {
  Matrix<const T> x;
  Dense<T> dense;
  Strips<T> strips;
  Matrix<T> out;
  uint32_t blocks_wide;
};

template <class T>
__global__ void __launch_bounds__(kWarpsHigh * kWarpsWide * kWarp, 2)
    multiply_tiles(const __grid_constant__ Product<T> job) {
  constexpr int kTileRows = kWarpsHigh * kPatchRows<T>;
  const Tile<T> tile{reinterpret_cast<T*>(shared_memory()), Tile<T>::stride_for(kChunkSteps)};
  const Range rows = Range{0, job.out.rows}.piece(blockIdx.x / job.blocks_wide, kTileRows);
  const int warp = threadIdx.x / kWarp, first_row = warp % kWarpsHigh * kPatchRows<T>;
  const int strip = blockIdx.x % job.blocks_wide * kWarpsWide + warp / kWarpsHigh;
  const bool has_outputs = int64_t{strip} * kStrip < job.out.width;

  Patch<T, kPatchRows<T>> patch;
  const int input_steps = steps_of<T>(job.x.width), all_steps = job.strips.steps;
  for (int done = 0, steps; done < all_steps; done += steps) {
    const bool in_root = done >= input_steps;
    const Matrix<const T>& source = in_root ? job.dense.root : job.x;
    const int64_t column = int64_t{done - in_root * input_steps} * kStepDepth<T>;
    steps = lesser(kChunkSteps, (in_root ? all_steps : input_steps) - done);
    __syncthreads();
    tile.fill(kTileRows, steps, source.row_range(rows).columns({column, source.width}),
              has_packets_of(source, kFullPacket<T>));
    __syncthreads();
    if (has_outputs) patch.add(tile.from(first_row, 0), job.strips, strip, done, steps);
  }
  if (has_outputs && first_row < rows.size())
    patch.write(job.dense.bias, job.dense.relu,
                job.out.row_range({rows.begin + first_row, rows.end}), strip);
}

template <class T>
void multiply(const Gpu& gpu, Matrix<const T> x, const Dense<T>& dense, Matrix<T> out) {
  constexpr int kTileRows = kWarpsHigh * kPatchRows<T>;
  const PackedDense<T> packed(gpu, dense);
  const auto wide = static_cast<uint32_t>(ceil_div(out.width, kWarpsWide * kStrip));
  const Grid grid{ceil_div(out.rows, kTileRows) * wide, kWarpsHigh * kWarpsWide * kWarp,
                  kTileRows * Tile<T>::stride_for(kChunkSteps) * sizeof(T)};
  FRONTGI_LAUNCH(gpu, grid, multiply_tiles<T>, Product<T>{x, dense, packed.strips(), out, wide});
}

template <class T>
Strided strided(Matrix<T> matrix) {
  return {
      matrix.data, kElementOf<std::remove_const_t<T>>, matrix.rows, matrix.width, matrix.stride, 1};
}

template <class T>
Strided by_input(const Weight<T>& weight) {
  return {weight.data,    kElementOf<T>,       weight.inputs,
          weight.outputs, weight.input_stride, weight.output_stride};
}

template <class T>
__global__ void narrow_all(const float* values, T* out, int64_t count) {
  if (thread_index() < count) out[thread_index()] = narrow<T>(values[thread_index()]);
}

}  // namespace

// `out` is a whole allocation: contiguous and aligned.
template <class T>
void update(const Gpu& gpu, Matrix<const T> x, const Dense<T>& dense, Matrix<T> out) {
  if (out.rows * out.width == 0) return;
  if (sizeof(T) == 2 || dense.relu) return multiply(gpu, x, dense, out);
  gpu.matmul(strided(x), by_input(dense.weight), dense.bias, false, strided(out));
  if (dense.root_weight.inputs > 0)
    gpu.matmul(strided(dense.root), by_input(dense.root_weight), nullptr, true, strided(out));
}

// cuBLAS splits a sum over all the nodes. Only with a float32 result are the parts added in
// float32.
template <class T>
void weight_gradient(const Gpu& gpu, Matrix<const T> grad, Matrix<const T> x, Matrix<T> out) {
  const int64_t count = out.rows * out.width;
  if (count == 0) return;
  if constexpr (sizeof(T) == 2) {
    const DeviceBuffer<float> sums(gpu, count);
    gpu.matmul(strided(grad).transposed(), strided(x), nullptr, false,
               strided(Matrix<float>{sums.data(), out.rows, out.width, out.width}));
    FRONTGI_LAUNCH(gpu, Grid::of_threads(count), narrow_all<T>, sums.data(), out.data, count);
  } else {
    gpu.matmul(strided(grad).transposed(), strided(x), nullptr, false, strided(out));
  }
}

#define FRONTGI_INSTANTIATE(T)                                                   \
  template void update(const Gpu&, Matrix<const T>, const Dense<T>&, Matrix<T>); \
  template void weight_gradient(const Gpu&, Matrix<const T>, Matrix<const T>, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
