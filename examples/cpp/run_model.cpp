// Runs a model that examples/export.py has saved, without Python.

#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/script.h>

#include <cstdio>

torch::Tensor run(const std::string& path, const torch::Tensor& x,
                  const torch::Tensor& edge_index) {
  if (path.ends_with(".pt2")) {
    torch::inductor::AOTIModelPackageLoader package(path);
    return package.run({x, edge_index})[0];
  }
  return torch::jit::load(path).forward({x, edge_index}).toTensor();
}

int main(int count, char** arguments) {
  if (count != 2) {
    std::fputs("usage: run_model compiled.pt2 | scripted.pt\n", stderr);
    return 2;
  }
  const c10::InferenceMode inference;
  constexpr int64_t kNodes = 1000;
  const torch::Tensor ids = torch::arange(kNodes);
  const torch::Tensor x = torch::arange(8.0 * kNodes).sin().view({kNodes, 8});
  const torch::Tensor last = run(arguments[1], x, torch::stack({ids, ids.roll(1)}))[-1];
  for (int64_t column = 0; column < last.size(0); ++column)
    std::printf("%.5f ", last[column].item<float>());
  std::puts("");
}
