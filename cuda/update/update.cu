// Products too large for shared memory are the library's, under torch's own precision settings.

#include "cuda/kernels.h"
#include "cuda/runtime/device.h"

namespace frontgi::gpu {
namespace {

template <class T>
Strided strided(Matrix<T> matrix) {
  return {matrix.data, matrix.rows, matrix.width, matrix.stride, 1};
}

template <class T>
Strided by_input(const Weight<T>& weight) {
  return {weight.data, weight.inputs, weight.outputs, weight.input_stride, weight.output_stride};
}

template <class T>
__global__ void narrow_bias(const Real<T>* bias, T* out, int64_t count) {
  if (thread_index() < count) out[thread_index()] = narrow<T>(bias[thread_index()]);
}

template <class T>
__global__ void rectify(T* values, int64_t count) {
  constexpr int kColumns = kFullPacket<T>;
  const int64_t first = thread_index() * kColumns;
  if (first + kColumns <= count) {
    const Packet<T, kColumns> packet = load_packet<kColumns>(values + first);
    Real<T> rectified[kColumns];
    FRONTGI_UNROLL
    for (int c = 0; c < kColumns; ++c) rectified[c] = relu(widen(packet.at[c]));
    store_packet(values + first, rectified);
  } else {
    for (int64_t index = first; index < count; ++index)
      values[index] = narrow<T>(relu(widen(values[index])));
  }
}

}  // namespace

// `out` is a whole allocation: contiguous and aligned.
template <class T>
void update(const Gpu& gpu, Matrix<const T> x, const Dense<T>& dense, Matrix<T> out) {
  const int64_t elements = out.rows * out.width;
  if (elements == 0) return;
  const DeviceBuffer<T> narrowed(gpu, dense.bias && !std::is_same_v<T, Real<T>> ? out.width : 0);
  const void* bias = dense.bias;
  if (narrowed.data()) {
    FRONTGI_LAUNCH(gpu, Grid::of_threads(out.width), narrow_bias<T>, dense.bias, narrowed.data(),
                   out.width);
    bias = narrowed.data();
  }
  gpu.matmul(kElementOf<T>, strided(x), by_input(dense.weight), bias, false, strided(out));
  if (dense.root_weight.inputs > 0)
    gpu.matmul(kElementOf<T>, strided(dense.root), by_input(dense.root_weight), nullptr, true,
               strided(out));
  if (dense.relu)
    FRONTGI_LAUNCH(gpu, Grid::of_threads(ceil_div(elements, kFullPacket<T>)), rectify<T>, out.data,
                   elements);
}

template <class T>
void weight_gradient(const Gpu& gpu, Matrix<const T> grad, Matrix<const T> x, Matrix<T> out) {
  if (out.rows * out.width > 0)
    gpu.matmul(kElementOf<T>, strided(grad).transposed(), strided(x), nullptr, false, strided(out));
}

#define FRONTGI_INSTANTIATE(T)                                                   \
  template void update(const Gpu&, Matrix<const T>, const Dense<T>&, Matrix<T>); \
  template void weight_gradient(const Gpu&, Matrix<const T>, Matrix<const T>, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
