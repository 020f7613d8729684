// CUDA's threads as fibers. Each runs as far as it can before the next does, so a missing barrier
// lets one read what another has not yet written, or overwrite what it has not yet read.
#pragma once

#include <cstdint>
#include <functional>

namespace emulation {

struct Index {
  uint32_t x;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern bool is_full_size;

void run_grid(int64_t blocks, int threads, int64_t shared_bytes,
              const std::function<void()>& kernel);

char* shared_memory();
void block_barrier();
bool any_in_block(bool vote);  // a barrier too

// Abandons the grid, and run_grid throws.
[[noreturn]] void fail(const char* message);

// A barrier for some lanes of the warp, which returns the value that each of them brought.
const uint64_t* exchange_in_warp(uint64_t value, uint32_t lanes = ~0u);

using LaneWords = uint32_t[8];
const LaneWords* exchange_words(const uint32_t* words, int bytes);

// Adds to the list of launches, sorts and waits that the tests read.
void record(const char* event);

}  // namespace emulation
