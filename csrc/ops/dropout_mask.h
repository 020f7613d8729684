// The private operators on dropout's mask, which only the CPU has.
#pragma once

#include <cstring>

#include "ops/epilogue.h"
#include "ops/on_cpu.h"

namespace frontgi::ops {

// The start of what torch.get_rng_state gives. Python checks once that torch agrees.
struct TorchGeneratorState {
  uint64_t seed;
  int32_t left, is_seeded;  // `left` is one more than the words that are unused
  uint64_t next, words[MersenneTwister::kWords];
};

inline constexpr char kDrawMaskSchema[] =
    "_draw_mask(Tensor state, int bits, float keep) -> (Tensor mask, Tensor next_state)";

inline std::tuple<Tensor, Tensor> draw_mask_op(Tensor state, int64_t bits, double keep) {
  constexpr int kWords = MersenneTwister::kWords;
  TorchGeneratorState torchs;
  require(state.is_cpu() && state.scalar_type() == ScalarType::Byte && state.is_contiguous() &&
              state.numel() >= int64_t{sizeof torchs},
          "state must come from torch.get_rng_state");
  std::memcpy(&torchs, state.data_ptr(), sizeof torchs);
  require_value(torchs.left >= 1 && torchs.left <= kWords, "state is not MT19937's");
  require_value(bits >= 0 && bits <= INT64_MAX / 2, "bits must be from 0 to 2^62, but it is ",
                bits);
  require_value(keep >= 0 && keep <= 1, "keep must be between 0 and 1, but it is ", keep);

  const Tensor mask = allocate(state, {mask_bytes(bits)}, ScalarType::Byte),
               next_state = allocate(state, {state.numel()}, ScalarType::Byte);
  MersenneTwister generator{.words = {}, .used = kWords + 1 - torchs.left};
  std::copy_n(torchs.words, kWords, generator.words);
  draw_mask(calling_thread(), generator, keep, bits, pointer<uint8_t>(mask));
  std::copy_n(generator.words, kWords, torchs.words);
  torchs.left = kWords + 1 - generator.used;
  if (bits > 0) torchs.next = generator.used;
  std::memcpy(next_state.data_ptr(), state.data_ptr(), state.numel());
  std::memcpy(next_state.data_ptr(), &torchs, sizeof torchs);
  return {mask, next_state};
}

inline constexpr char kUnpackMaskSchema[] = "_unpack_mask(Tensor mask, Tensor(a!) out) -> ()";

inline void unpack_mask_op(Tensor mask, Tensor out) {
  require(out.is_cpu() && is_float(out.scalar_type()) && out.is_contiguous(),
          "out must be contiguous floats on the CPU");
  mask = checked_mask("mask", mask, out.numel());
  dispatch_float(out.scalar_type(), [&]<class T>() {
    unpack_mask(calling_thread(), pointer<const uint8_t>(mask), out.numel(),
                static_cast<T*>(out.mutable_data_ptr()));
  });
}

inline constexpr char kGatherMaskRowsSchema[] =
    "_gather_mask_rows(Tensor mask, int width, Tensor rows) -> Tensor";

inline Tensor gather_mask_rows_op(Tensor mask, int64_t width, Tensor rows) {
  require_node_count("width", width);
  mask = checked_mask("mask", mask, 8 * std::max<int64_t>(mask.numel() - mask_bytes(0), 0));
  const int64_t mask_rows = 8 * (mask.numel() - mask_bytes(0)) / std::max<int64_t>(width, 1);
  rows = id_vector("rows", rows, mask);
  const Tensor out = allocate(mask, {mask_bytes(rows.size(0) * width)}, ScalarType::Byte);
  gather_mask_rows(calling_thread(), pointer<const uint8_t>(mask), mask_rows, width, ids(rows),
                   rows.size(0), pointer<uint8_t>(out));
  return out;
}

}  // namespace frontgi::ops
