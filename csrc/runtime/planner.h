// Chooses how an aggregation is laid over the machine. No choice changes a result's bits.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/csr.h"
#include "runtime/switches.h"

namespace frontgi {

struct Plan {
  Strategy strategy;
  int64_t slice_width;  // the columns gathered at once: all of them, by nodes
};

Plan plan_aggregation(const Csr& graph, int64_t width, int64_t element_bytes, int domains,
                      int64_t domain_cache_bytes, std::optional<Strategy> forced);

// How many rows of this size a tile holds, as a multiple of `granule`.
int64_t tile_rows(int64_t row_bytes, int64_t granule);

}  // namespace frontgi
