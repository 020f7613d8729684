// The descriptions of the jobs whose messages have a vector from each edge, or that want several
// statistics at once.
#pragma once

#include "programs/attention_jobs.h"
#include "programs/epilogue_jobs.h"

namespace frontgi {

// The edge in slot s, from j, brings scale[s] * activation(z), where z is x[j] plus or times that
// edge's row of `edge`, plus its projected attributes.
template <class T>
struct Messages : Slots {
  using R = Real<T>;

  Matrix<const T> x, edge;  // `edge` may be absent
  Ids edge_id;              // each slot's row of `edge`; if absent, the slot itself
  bool multiplies;
  Gate<R> projected;
  Activation activation;
  R alpha;
  const R* scale;  // may be null

  // For statistics, if present: each message gains its target's row. Adding it afterwards would
  // leave a variance to cancel where the rows are large and their sums small.
  Matrix<const T> shift;

  FRONTGI_HOST_DEVICE int64_t width() const { return x.width; }

  // A slot's row of the edge features. On a GPU, the ids have not been validated.
  FRONTGI_HOST_DEVICE int64_t row_of(int64_t slot) const {
    const uint32_t row = edge_id ? edge_id[slot] : slot;
    return row < graph.edges ? row : 0;
  }
};

// The statistics lie side by side in this order. The winners are those of the last two.
enum Statistic { kSumOf, kSumOfSquares, kMaxOf, kMinOf, kStatistics };

// Its graph is the transpose, so x has a row for each of its targets.
template <class T>
struct MessageGradients : Messages<T> {
  Matrix<const Real<T>> grad;    // of the sum, or of all the statistics
  Matrix<const int32_t> winner;  // absent for a sum
  Matrix<T> of_edge;             // may be absent
};

// Each needs validate_slots to have been called.
FRONTGI_ENTRY(template <class T> void, message_sum, const Messages<T>& job, Matrix<T> out)
FRONTGI_ENTRY(template <class T> void, message_statistics, const Messages<T>& job,
              Sink<Real<T>> out)
FRONTGI_ENTRY(template <class T> void, message_gradients, const MessageGradients<T>& job,
              Matrix<T> of_x)

}  // namespace frontgi
