// Runs the model that examples/export.py scripts, without Python.

#include <torch/script.h>

#include <cstdio>

int main(int count, char** arguments) {
  if (count != 2) {
    std::fputs("usage: run_model scripted.pt\n", stderr);
    return 2;
  }
  const c10::InferenceMode inference;
  torch::jit::Module model = torch::jit::load(arguments[1]);

  constexpr int64_t kNodes = 1000;
  const torch::Tensor ids = torch::arange(kNodes);
  const torch::Tensor x = torch::arange(8.0 * kNodes).sin().view({kNodes, 8});
  const torch::Tensor last = model.forward({x, torch::stack({ids, ids.roll(1)})}).toTensor()[-1];
  for (int64_t column = 0; column < last.size(0); ++column)
    std::printf("%.5f ", last[column].item<float>());
  std::puts("");
}
