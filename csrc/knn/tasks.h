// What the search's SIMD kernels are given.
#pragma once

#include "programs/frame.h"
#include "update/tile_product.h"

namespace frontgi {

// A tree node. They are stored in preorder, so a node's left child follows it.
struct Node {
  int32_t begin, end;  // positions in the order of the points
  int32_t right = 0;   // 0 in a leaf, which without a tree is a whole group in ascending order
  int32_t axis = 0;
  int32_t first_id = INT32_MAX;  // the lowest that may be found
  double split = 0;
};

template <class R>
struct TreeView {
  const Node* nodes;
  Matrix<const R> boxes;  // by node: (low, high) along each of `axes`
  const int32_t* axes;    // the components of the frame on which some node splits
  const int32_t* order;
  // The original coordinates. A bin of n points at position p is [dimensions][n] at p * dimensions.
  // A point that may not be found is NaN.
  const R* bins;
  int64_t dimensions;
};

// Where each query's neighbours go.
template <class R>
struct Answers {
  Neighbours<R> out;
  Self self;
  int64_t list_size;
  Ball<R> ball;
  bool gives_up_when_full;
};

// The room that a list of `size` candidates needs, in distances and in ids.
inline int64_t candidate_capacity(int64_t size) {
  return round_up(size + size / 2 + 3 * kBin, 16);
}

template <class R>
struct CandidateMemory {
  R* distances;
  int32_t* ids;
};

// Up to kBin queries that lie close together, searched in one walk of the tree below `root`.
template <class R>
struct BinSearch {
  TreeView<R> tree;
  int64_t root;
  Matrix<const R> queries;
  Matrix<const R>
      projected;  // by row: the frame's components, then the slack; absent without a tree
  Margin<R> margin;
  const int32_t* rows;
  int count;
  Answers<R> answers;
  CandidateMemory<R> memory;  // for kBin + 1 lists
};

// The filter takes its queries and candidates in tiles whose products stay in L1.
inline constexpr int kFilterQueries = 48, kFilterCandidates = 128;

// A group is padded to a multiple of every panel width.
inline constexpr int kFilterPadding = 64;

// The filter keeps a few candidates more than are wanted, as the gap that proves none was lost.
inline constexpr int kFilterSpares = 4;

// Up to kFilterQueries queries against one group, by a GEMM and then exactly for the best.
template <class R>
struct FilterSearch {
  Matrix<const R> points, queries;
  const R* centre;
  // The group's centred points as a TileProduct's weights, with their norms as its bias.
  const R* panels;
  void (*multiply_tile)(const TileProduct<R>&);
  const int32_t* order;  // ascending under Keep::kLowest
  int64_t candidates;
  const int32_t* rows;
  int count;
  Answers<R> answers;
  CandidateMemory<R> memory;  // for kFilterQueries + 1 lists, each with kFilterSpares more
  R* scratch;                 // kFilterQueries x (dimensions + kFilterCandidates)
  bool* answered;             // by row
};

template <class R>
struct SearchKernels {
  // Reorders `ids` so that the first `left` have the smallest keys, and returns the next key. The
  // scratch arrays and `keys` have room for 16 more elements.
  float (*split)(const float* keys, int32_t* ids, int64_t count, int64_t left, float* key_scratch,
                 int32_t* id_scratch);
  void (*search_bin)(const BinSearch<R>&, SearchReport&);
  void (*filter_tile)(const FilterSearch<R>&, SearchReport&);
};

}  // namespace frontgi
