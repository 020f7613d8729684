// Built without AddressSanitizer, which would take each switch of fibers for an unwinding.

#include "threads.h"

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace emulation {

Index threadIdx, blockIdx, blockDim, gridDim;
bool is_full_size = false;

namespace {

constexpr int kWarp = 32, kMostThreads = 1024, kStackBytes = 256 << 10;

enum Order { kForward, kBackward, kShuffled };

struct Barrier {
  int arrived = 0;
  uint64_t round = 0;
};

struct Fiber {
  void* resume_point[5];
  std::unique_ptr<char[]> stack;
  bool finished;
  const Barrier* awaited;
  uint64_t awaited_round;

  bool can_run() const { return !finished && (!awaited || awaited->round != awaited_round); }
};

struct Warp {
  Barrier barrier;
  uint64_t values[2][kWarp];  // by the round's parity, as a lane can be one round ahead
  LaneWords words[2][kWarp];
  Barrier of_group[kWarp];  // by the group's first lane
  uint64_t group_values[2][kWarp];
};

Fiber fibers[kMostThreads];
Warp warps[kMostThreads / kWarp];
Barrier whole_block;
uint64_t round_of_last_yes[2] = {~0ull, ~0ull};  // by parity
const char* failure;
void* scheduler[5];
const std::function<void()>* current_kernel;
char* shared;
Order order = kForward;
std::mt19937 generator;
std::string events;

[[gnu::noinline]] void jump(void** to) {
  __builtin_longjmp(to, 1);
}

// swapcontext would make a system call at each of the millions of switches.
[[gnu::noinline]] void switch_to(void** to, void** from) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

void run_kernels() {
  while (true) {
    (*current_kernel)();
    fibers[threadIdx.x].finished = true;
    switch_to(scheduler, fibers[threadIdx.x].resume_point);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, run_kernels, 0);
  if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
}

// Even the last to arrive yields, so that the chosen order holds after every barrier.
void wait_at(Barrier& barrier, int expected) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.awaited = &barrier;
  fiber.awaited_round = barrier.round;
  if (++barrier.arrived == expected) barrier = {0, barrier.round + 1};
  switch_to(scheduler, fiber.resume_point);
}

std::vector<uint32_t> in_order(int64_t count) {
  std::vector<uint32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (order == kBackward) std::ranges::reverse(indices);
  if (order == kShuffled) std::ranges::shuffle(indices, generator);
  return indices;
}

// The threads that have not finished start afresh in the next grid.
[[noreturn]] void abandon_grid() {
  for (Fiber& fiber : fibers) {
    if (!fiber.finished) fiber.stack.reset();
  }
  for (Warp& warp : warps) {
    warp.barrier.arrived = 0;
    for (Barrier& barrier : warp.of_group) barrier.arrived = 0;
  }
  whole_block = {0, whole_block.round + 1};
  std::free(shared);
  record("assertion");
  throw std::runtime_error(std::string("CUDA error: device-side assert triggered: ") +
                           std::exchange(failure, nullptr));
}

// Runs one warp until all its lanes have finished or wait for the block.
bool advance(uint32_t warp) {
  const std::vector<uint32_t> lanes = in_order(std::min<int>(kWarp, blockDim.x - warp * kWarp));
  for (bool any = false;; any = true) {
    bool ran = false;
    const uint64_t round = warps[warp].barrier.round;
    for (const uint32_t lane : lanes) {
      Fiber& fiber = fibers[threadIdx.x = warp * kWarp + lane];
      if (!fiber.can_run() || warps[warp].barrier.round != round) continue;
      fiber.stack ? switch_to(fiber.resume_point, scheduler) : start(fiber);
      if (failure) abandon_grid();
      ran = true;
    }
    if (!ran) return any;
  }
}

void run_block() {
  for (uint32_t thread = 0; thread < blockDim.x; ++thread) {
    fibers[thread].finished = false;
    fibers[thread].awaited = nullptr;
  }
  for (bool ran = true; ran;) {
    ran = false;
    for (const uint32_t warp : in_order((blockDim.x + kWarp - 1) / kWarp)) ran |= advance(warp);
  }
  if (std::all_of(fibers, fibers + blockDim.x, [](const Fiber& fiber) { return fiber.finished; }))
    return;
  std::fprintf(stderr,
               "a barrier or warp collective was not reached by all its threads, after: %s\n",
               events.c_str());
  std::abort();
}

}  // namespace

void run_grid(int64_t blocks, int threads, int64_t shared_bytes,
              const std::function<void()>& kernel) {
  static std::mutex one_grid_at_a_time;
  const std::lock_guard lock(one_grid_at_a_time);
  gridDim.x = blocks;
  blockDim.x = threads;
  current_kernel = &kernel;
  // Exactly as large as asked for, so that AddressSanitizer knows its end.
  if (posix_memalign(reinterpret_cast<void**>(&shared), 32, shared_bytes) != 0) std::abort();
  for (const uint32_t block : in_order(blocks)) {
    blockIdx.x = block;
    std::memset(shared, 0xff, shared_bytes);  // NaN, or a negative index
    run_block();
  }
  std::free(shared);
}

char* shared_memory() {
  return shared;
}

void block_barrier() {
  wait_at(whole_block, blockDim.x);
}

bool any_in_block(bool vote) {
  const uint64_t round = whole_block.round;
  if (vote) round_of_last_yes[round % 2] = round;
  block_barrier();
  return round_of_last_yes[round % 2] == round;
}

void fail(const char* message) {
  failure = message;
  jump(scheduler);
  std::abort();
}

const LaneWords* exchange_words(const uint32_t* words, int bytes) {
  Warp& warp = warps[threadIdx.x / kWarp];
  LaneWords* const lanes = warp.words[warp.barrier.round % 2];
  std::memcpy(lanes[threadIdx.x % kWarp], words, bytes);
  wait_at(warp.barrier, kWarp);
  return lanes;
}

const uint64_t* exchange_in_warp(uint64_t value, uint32_t lanes) {
  Warp& warp = warps[threadIdx.x / kWarp];
  Barrier& barrier = lanes == ~0u ? warp.barrier : warp.of_group[std::countr_zero(lanes)];
  uint64_t* const values = (lanes == ~0u ? warp.values : warp.group_values)[barrier.round % 2];
  values[threadIdx.x % kWarp] = value;
  wait_at(barrier, std::popcount(lanes));
  return values;
}

void record(const char* event) {
  events += std::string(event, std::strcspn(event, "<")) + " ";
}

}  // namespace emulation

extern "C" [[gnu::visibility("default")]] void set_thread_order(int order) {
  emulation::order = static_cast<emulation::Order>(order);
}

extern "C" [[gnu::visibility("default")]] void set_full_size(bool is_full_size) {
  emulation::is_full_size = is_full_size;
}

extern "C" [[gnu::visibility("default")]] const char* take_events() {
  static std::string taken;
  return (taken = std::exchange(emulation::events, "")).c_str();
}
