// The descriptions of the jobs that make and normalise a Csr.
#pragma once

#include "runtime/csr.h"

namespace frontgi {

struct EdgeList {
  Ids source, target;
  int64_t targets, sources, edges;
};

struct CsrOutput {
  int32_t* rowptr;
  int32_t* col;
  int32_t* origin;  // where each edge stood in the input; may be null
};

// What GCN normalisation does about a node's own loop.
enum class Loops {
  kAsStored,  // nothing: stored loops are ordinary edges
  kKeep,      // one loop, with the last stored loop's weight, or `fill` if there is none
  kAdd,       // one loop, with `fill` plus the stored loops' weights
};

template <class R>
struct GcnNorm {
  Csr graph;
  const R* edge_weight;  // may be null
  Loops loops;
  R fill;
  R* scale;        // degree^-1/2, or 0 where the degree is 0
  R* loop_weight;  // not written for kAsStored
};

}  // namespace frontgi
