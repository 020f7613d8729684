#include <cstring>

#include "graph/validate.h"
#include "loading/loading.h"

namespace frontgi {

void gather_rows(const Cpu& cpu, Matrix<const char> from, Ids ids, Matrix<char> to) {
  // The prefetch distance: about as many cache lines as a core can have in flight.
  constexpr int64_t kLinesAhead = 64;
  validate_within(cpu, ids, to.rows, {0, from.rows});
  if (to.width == 0) return;  // such rows have no address to copy from
  const int64_t requested = std::min(to.width, kLinesAhead / 2 * kCacheLine);
  const int64_t ahead = kLinesAhead / std::max<int64_t>(ceil_div(requested, kCacheLine), 1);
  Team team = cpu.team(to.rows * (20 + to.width / 4.0));
  team.share(team.task_count(), [&](int64_t task) {
    const Range rows = Range{0, to.rows}.part(task, team.task_count());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const char* const later = from[ids[std::min(row + ahead, to.rows - 1)]];
      for (int64_t byte = 0; byte < requested; byte += kCacheLine) __builtin_prefetch(later + byte);
      to.width == 8 ? std::memcpy(to[row], from[ids[row]], 8)
                    : std::memcpy(to[row], from[ids[row]], to.width);
    }
  });
}

}  // namespace frontgi
