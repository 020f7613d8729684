// What a bad graph raises. The types are PyG's.
#pragma once

#include <stdexcept>

#include "programs/error_text.h"

namespace frontgi {

[[noreturn]] inline void throw_bad_source(int64_t edge, int64_t node, int64_t sources) {
  throw std::out_of_range(message("edge ", edge, " has source index ", node, ", but there are ",
                                  sources, " source nodes"));
}

[[noreturn]] inline void throw_bad_target(int64_t edge, int64_t node, int64_t targets) {
  throw std::invalid_argument(message("edge ", edge, " has target index ", node, ", but there are ",
                                      targets, " target nodes"));
}

[[noreturn]] inline void throw_bad_rowptr(int64_t index, int64_t value, int64_t edges) {
  throw std::invalid_argument(message("rowptr[", index, "] is ", value,
                                      ", but rowptr must rise from 0 to the edge count, ", edges));
}

}  // namespace frontgi
