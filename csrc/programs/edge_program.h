// An edge program says what to do with the edges of one row, for one block of its columns. Each
// device has one walker, which owns everything else: balance, hubs, prefetching and threads.
//
// A program is a header that both devices include, inside the namespace of their own Block:
//
//   template <class Block, ...> struct Program {
//     using Job = ...;      // has graph, loops() and width()
//     struct State;         // trivially copyable; also the partial result of a hub's chunk
//     Program(const Job&, Block);
//     State begin(row);
//     void request(Edge);                // this edge will be fetched soon
//     auto fetch(Edge or Loop);          // only loads, so that a GPU can have several in flight
//     void offer(State&, fetched);
//     void skip(Edge);                   // in place of the last two, for a loop that is replaced
//     void merge(State&, const State&);  // of a later chunk
//     void finish(State&, Row, Sink<Out>, row_of_sink);
//   };
//
// Each of the first job.loops() rows skips its stored loops, and is offered a Loop last.
//
// A Block is kVectors of Value: SIMD registers, or the numbers of one GPU thread. It has
// each(visit), read(matrix, row), request(matrix, row), write(matrix, row, values) and
// Heads.
#pragma once

#include "programs/csr.h"

namespace frontgi {

struct Row {
  int64_t index;
  Range edges;
};

// Where finished rows go: memory, or the tile that a GEMM is about to read.
template <class T>
struct Sink {
  Matrix<T> values;
  Matrix<int32_t> winner = {};  // of max and min, if wanted

  FRONTGI_HOST_DEVICE Sink row_range(Range range) const {
    return {values.row_range(range), winner.row_range(range)};
  }
  FRONTGI_HOST_DEVICE Sink columns(Range range) const {
    return {values.columns(range), winner.columns(range)};
  }
};

template <class Index>
struct EdgeOf {
  Index source;
  Index index;  // in the graph's col
};

// A row's own loop. Its index is graph.edges + row.
template <class Index>
struct LoopOf : EdgeOf<Index> {};

}  // namespace frontgi
