// Time is a sum of counts times prices, for the thread with the most to do.
#pragma once

#include <array>
#include <cstdint>

namespace frontgi {

// name, the heading that `explain` shows it under, and its built-in price in nanoseconds. The
// prices are what `calibrate` finds on a Zen 5 core, and BFS's on Zen 3. Those of memory lie
// between the two, because slicing too seldom costs far more than slicing too often.
#define FRONTGI_COST_TERMS(X)                                                   \
  X(call, calls, 12000)               /* from Python to the kernel and back */  \
  X(traversal_call, calls, 9000)      /* the same, with fewer arguments */      \
  X(barrier, synchronisation, 1700)   /* for each doubling of the team */       \
  X(index, edges, 0.077)              /* checking one */                        \
  X(normalised_node, nodes, 4.5)      /* GCN's degree and loop */               \
  X(node, nodes, 15)                  /* starting and finishing a row */        \
  X(node_vector, nodes, 0.42)         /* storing it */                          \
  X(edge, edges, 0.6)                 /* for each register block */             \
  X(scaled_edge, edges, 0.24)         /* fetching its source's factor */        \
  X(edge_vector, edges, 0.22)         /* loading and adding from L1 or L2 */    \
  X(shared_line, cache misses, 0.3)   /* from the domain's cache instead */     \
  X(distant_line, cache misses, 0.49) /* more, past an eighth of that cache */  \
  X(memory_line, cache misses, 2)     /* from memory, out of order */           \
  X(memory_row, cache misses, 9.4)    /* the page walk that goes with it */     \
  X(streamed_line, streaming, 1.9)    /* to or from memory, in order */         \
  X(stored_line, streaming, 4.7)      /* with no GEMM to hide behind */         \
  X(sliced_row, streaming, 5.9)       /* a piece of a row, copied or written */ \
  X(new_line, new pages, 1.1)         /* zeroed by the kernel */                \
  X(multiply_add, GEMM, 0.168)        /* of one vector */                       \
  X(product_vector, GEMM, 0.42)       /* starting and storing a sum */          \
  X(weight, GEMM, 0.97)               /* packing one */                         \
  X(cleared_node, nodes, 0.11)        /* BFS */                                 \
  X(frontier_node, nodes, 9.7)        /* top-down, from a small frontier */     \
  X(frontier_edge, edges, 2)                                                    \
  X(marking_node, nodes, 9.8) /* top-down, from a large one */                  \
  X(marked_edge, edges, 0.95)                                                   \
  X(scanned_node, nodes, 0.2)                                                   \
  X(unvisited_node, nodes, 9) /* bottom-up */                                   \
  X(checked_edge, edges, 1.2)                                                   \
  X(found_node, nodes, 4.6)                                                     \
  X(ranked_node, nodes, 2)  /* PageRank */                                      \
  X(uneven_node, nodes, 15) /* whose loop ends unlike the last one's */         \
  X(ranked_edge, edges, 0.21)

// A count, or a price, for each term.
struct Terms {
#define FRONTGI_FIELD(name, heading, price) double name = 0;
  FRONTGI_COST_TERMS(FRONTGI_FIELD)
#undef FRONTGI_FIELD

  Terms& operator+=(const Terms& other);
  Terms operator*(double factor) const;
};

using TermArray = std::array<double, sizeof(Terms) / sizeof(double)>;

// The built-in prices, until calibration replaces them for the whole process.
Terms prices();
void set_prices(const Terms& prices);

double nanoseconds(const Terms& work, const Terms& prices);

// Gathered rows keep half of a cache. Edges, weights and the output stream through the rest.
inline constexpr double kCacheShare = 0.5;

// The real machine as one call may use it, or one that a user describes.
struct Machine {
  int domains, threads;
  int64_t domain_cache_bytes, core_cache_bytes, vector_bytes;
};

// The busiest thread's part of `work`, cut into `tasks` that are taken as threads come free, and
// the barriers that it waits at.
Terms shared_among(const Terms& work, int threads, int64_t tasks, int barriers);

// One thread or all of them, whichever ends a job of this length sooner. Nothing lies between,
// because libgomp ends the pool's threads that a team leaves out, and torch would start them again.
int threads_for(double serial_nanoseconds, int threads, const Terms& prices);

// How many tasks to cut a job into: enough to even out, few enough to keep each one long.
constexpr int64_t task_count(int threads) {
  return threads == 1 ? 1 : 16 * threads;
}

}  // namespace frontgi
