// A dense layer as the product kernels read it. The root's steps follow those of the input.
#pragma once

#include "cuda/update/patch.h"

namespace frontgi::gpu {

template <class T>
__global__ void pack_weights(Dense<T> dense, Strips<T> strips) {
  const int64_t words = strips.steps * kStepWords;
  const int64_t output = thread_index() / words, word = thread_index() % words;
  if (output >= round_up(dense.weight.outputs, kStrip)) return;
  const int64_t root_word = word - steps_of<T>(dense.weight.inputs) * kStepWords;
  const Weight<T> weight = root_word < 0 ? dense.weight : dense.root_weight;
  const int64_t first = (root_word < 0 ? word : root_word) * kFullPacket<T>;
  Word<T> values = {};
  FRONTGI_UNROLL
  for (int c = 0; c < kFullPacket<T>; ++c) {
    if (output < weight.outputs && first + c < weight.inputs)
      values.at[c] = weight(output, first + c);
  }
  strips.set(output, word, values);
}

template <class T>
int64_t steps_of(const Dense<T>& dense) {
  return steps_of<T>(dense.weight.inputs) + steps_of<T>(dense.root_weight.inputs);
}

template <class T>
class PackedDense {
 public:
  PackedDense(const Gpu& gpu, const Dense<T>& dense) {
    const int64_t steps = steps_of(dense),
                  words = Strips<T>::words_for(dense.weight.outputs, steps);
    memory_ = {gpu, words};
    strips_ = {memory_.data(), steps, gpu.allows_tf32};
    FRONTGI_LAUNCH(gpu, Grid::of_threads(words), pack_weights<T>, dense, strips_);
  }

  const Strips<T>& strips() const { return strips_; }

 private:
  DeviceBuffer<Word<T>> memory_;
  Strips<T> strips_;
};

}  // namespace frontgi::gpu
