// The descriptions of the jobs that make and normalise a Csr.
#pragma once

#include "programs/csr.h"

namespace frontgi {

struct EdgeList {
  Ids source, target;
  int64_t targets, sources, edges;
};

struct CsrOutput {
  int32_t* rowptr = nullptr;
  int32_t* col = nullptr;
  int32_t* origin = nullptr;       // where each edge stood in the input; may be null
  uint32_t* first_rows = nullptr;  // of a GPU's tasks
};

// A graph by target, by source or both, as a GPU makes them at once.
struct Conversion {
  EdgeList list;
  Ids rowptr = {};  // if present, it stands in for the list's targets
  CsrOutput by_target = {}, by_source = {};
  bool may_wait = false;   // to learn whether a long list is sorted already
  int32_t* ids = nullptr;  // gets a long list's targets and then its sources; may be null

  FRONTGI_HOST_DEVICE Csr as_csr() const {
    return {rowptr, list.source, list.targets, list.sources, list.edges};
  }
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

// Both are stable: the edges of a row keep the order that they had in the input. A GPU does not
// wait, so there a bad index fails an assertion.
FRONTGI_ENTRY(void, build_csr, const EdgeList& list, CsrOutput out)
FRONTGI_ENTRY(void, transpose_csr, const Csr& graph, CsrOutput out)
FRONTGI_ENTRY(template <class R> void, gcn_norm, const GcnNorm<R>& job)

namespace gpu {
bool is_converted_in_one_launch(const Gpu& gpu, const EdgeList& list);
void convert_graph(const Gpu& gpu, const Conversion& job);  // waits only if the job allows it
void convert_again(const Gpu& gpu, const Conversion& job, const Conversion& earlier);
void divide_into_tasks(const Gpu& gpu, const Csr& graph, CsrOutput out);
}  // namespace gpu

}  // namespace frontgi
