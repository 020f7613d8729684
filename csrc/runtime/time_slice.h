// Long work is done in slices of time. Between two, no team is running, and the host program may
// act on its signals or stop the call.
#pragma once

#include <algorithm>
#include <chrono>

#include "runtime/team.h"

// `check` is called between slices, on the process's first thread only. If it returns true, the
// call throws. There is none until the host sets one.
extern "C" [[gnu::visibility("default")]] void frontgi_set_interrupt_check(bool (*check)());

namespace frontgi {

class TimeSlice {
 public:
  bool is_over() const { return Clock::now() >= end_; }

  // If this slice is over, asks the host and starts the next. It may throw, so not inside a team.
  void pause_if_over();

  // Runs visit(worker, item) for each of `items`, in `tasks` runs, and after_slice() whenever the
  // team has stopped.
  template <class Visit, class AfterSlice>
  void share(Team& team, int64_t items, int64_t tasks, const Visit& visit,
             const AfterSlice& after_slice) {
    std::vector<Range> left(std::min(items, tasks));
    for (int64_t task = 0; task < std::ssize(left); ++task)
      left[task] = Range{0, items}.part(task, std::ssize(left));
    while (!left.empty()) {
      pause_if_over();
      team.run([&](Worker& worker) {
        worker.share(std::ssize(left), [&](int64_t task) {
          int64_t item = left[task].begin;
          for (const int64_t end = left[task].end; item < end && !is_over(); ++item)
            visit(worker, item);
          left[task].begin = item;
        });
      });
      after_slice();
      std::erase_if(left, [](Range run) { return run.size() == 0; });
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  // Prompt to a person, and long beside the wait for the last thread at its end.
  static constexpr std::chrono::milliseconds kLength{200};

  Clock::time_point end_ = Clock::now() + kLength;
};

}  // namespace frontgi
