#include "runtime/time_slice.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <stdexcept>

namespace frontgi {
namespace {

std::atomic<bool (*)()> interrupt_check;

// Python runs signal handlers on the first thread alone, and one of them may call us again.
bool is_interrupted() {
  const auto check = interrupt_check.load();
  static bool is_checking = false;
  if (!check || syscall(SYS_gettid) != getpid() || is_checking) return false;
  is_checking = true;
  const bool interrupted = check();
  is_checking = false;
  return interrupted;
}

}  // namespace

void TimeSlice::pause_if_over() {
  if (!is_over()) return;
  if (is_interrupted()) throw std::runtime_error("the call was interrupted");
  *this = {};
}

}  // namespace frontgi

void frontgi_set_interrupt_check(bool (*check)()) {
  frontgi::interrupt_check = check;
}
