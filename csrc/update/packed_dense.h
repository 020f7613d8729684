// A dense layer's bias and weights in the panel layout of TileProduct, once for each domain, so
// that no GEMM reads across domains.
#pragma once

#include <algorithm>
#include <cmath>

#include "programs/dense_jobs.h"
#include "simd/conversions.h"
#include "update/tile_product.h"

namespace frontgi {

template <class T>
class PackedDense {
 public:
  using R = Real<T>;

  PackedDense(const Cpu& cpu, const Team& team, const Dense<T>& dense)
      : kernels_(GemmKernels<T>::of(cpu)),
        conversions_(cpu.kernels<Conversions<T>>()),
        dense_(dense),
        panel_count_(ceil_div(dense.weight.outputs, kernels_.panel_width)),
        panel_size_((1 + words(dense.weight) + words(dense.root_weight)) * kernels_.panel_width),
        requests_panels_(cpu.switches.prefetch &&
                         panel_count_ * panel_size_ * sizeof(R) >
                             kCacheShare * Topology::host().core_cache_bytes),
        panels_(team.domains() * panel_count_ * panel_size_) {}

  void pack(Worker& worker) const {
    worker.share_per_domain(worker.domains(), panel_count_, [&](int domain, int64_t panel) {
      const Range outputs = Range{0, dense_.weight.outputs}.piece(panel, kernels_.panel_width);
      R* const packed = panels_of(domain) + panel * panel_size_;
      std::fill_n(packed,
                  outputs.size() < kernels_.panel_width ? panel_size_ : kernels_.panel_width, 0);
      if (dense_.bias) std::copy(dense_.bias + outputs.begin, dense_.bias + outputs.end, packed);
      pack_weight(dense_.weight, outputs, packed + kernels_.panel_width);
      pack_weight(dense_.root_weight, outputs,
                  packed + (1 + words(dense_.weight)) * kernels_.panel_width);
    });
  }

  // The output is of T or of R.
  template <class Out>
  void multiply(const Worker& worker, Matrix<const R> input, Matrix<const R> root, Matrix<Out> out,
                Upcoming upcoming = {}, ZeroOperand zero = ZeroOperand::kNone) const {
    const bool skips = zero != ZeroOperand::kNone && is_finite(worker);
    const TileProduct<R, Out> job{input,
                                  root,
                                  panels_of(worker.domain()),
                                  dense_.relu,
                                  out,
                                  requests_panels_,
                                  upcoming,
                                  skips ? zero : ZeroOperand::kNone};
    if constexpr (std::is_same_v<Out, R>) {
      kernels_.multiply_tile(job);
    } else {
      kernels_.multiply_and_narrow(job);
    }
  }

 private:
  R* panels_of(int domain) const { return panels_.data() + domain * panel_count_ * panel_size_; }

  // Whether all the weights are finite. It is computed lazily, since few calls ask.
  bool is_finite(const Worker& worker) const {
    if (is_finite_.load(std::memory_order_relaxed) < 0) {
      const R* const panels = panels_of(worker.domain());
      const bool found = std::all_of(panels, panels + panel_count_ * panel_size_,
                                     [](R weight) { return std::isfinite(weight); });
      is_finite_.store(found, std::memory_order_relaxed);
    }
    return is_finite_.load(std::memory_order_relaxed);
  }

  int64_t words(const Weight<T>& weight) const {
    return ceil_div(weight.inputs, kernels_.inputs_per_word);
  }

  void pack_pairs(const Weight<T>& weight, Range outputs, T* packed) const {
    for (int64_t input = 0; input < 2 * words(weight); ++input) {
      T* const row = packed + input / 2 * 2 * kernels_.panel_width + input % 2;
      for (int64_t output = 0; output < outputs.size(); ++output)
        row[2 * output] = input < weight.inputs ? weight(outputs.begin + output, input) : T{};
    }
  }

  // Transposes through a block that stays in L1, which also widens the 16-bit types by vectors.
  void pack_weight(const Weight<T>& weight, Range outputs, R* packed) const {
    if (kernels_.inputs_per_word > 1)
      return pack_pairs(weight, outputs, reinterpret_cast<T*>(packed));
    constexpr int64_t kBlockInputs = 16, kWidestPanel = 64;
    T block[kBlockInputs * kWidestPanel];
    for (int64_t first = 0; first < weight.inputs; first += kBlockInputs) {
      const int64_t inputs = std::min(kBlockInputs, weight.inputs - first);
      for (int64_t output = 0; output < outputs.size(); ++output) {
        for (int64_t input = 0; input < inputs; ++input) {
          block[input * kWidestPanel + output] = weight(outputs.begin + output, first + input);
        }
      }
      conversions_.widen(
          {block, inputs, outputs.size(), kWidestPanel},
          {packed + first * kernels_.panel_width, inputs, outputs.size(), kernels_.panel_width});
    }
  }

  const GemmKernels<T>& kernels_;
  const Conversions<T>& conversions_;
  const Dense<T> dense_;
  const int64_t panel_count_, panel_size_;
  const bool requests_panels_;
  const Buffer<R> panels_;
  mutable std::atomic<int> is_finite_ = -1;
};

}  // namespace frontgi
