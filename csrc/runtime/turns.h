// Lets numbered tasks use something in the order of their numbers, without a barrier.
#pragma once

#include <atomic>
#include <thread>

#include "runtime/memory.h"

namespace frontgi {

// Tasks must be started in order, so that the one whose turn it is has a thread.
class alignas(kCacheLine) Turns {
 public:
  template <class Step>
  void take(int64_t turn, const Step& step) {
    // A wait is usually far shorter than a system call. A long one means that the other thread
    // needs this core.
    for (int spins = 0; next_.load(std::memory_order_acquire) != turn; ++spins)
      if (spins > 4096) std::this_thread::yield(), spins = 0;
    step();
    next_.store(turn + 1, std::memory_order_release);
  }

 private:
  std::atomic<int64_t> next_ = 0;
};

}  // namespace frontgi
