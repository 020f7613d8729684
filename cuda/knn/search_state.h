// What the stages of a search on the GPU hand to each other.
//
// The host never learns the groups. Points are sorted by group into one array, with one tree over
// it whose bins may straddle groups, and each query knows the range of positions that it may find.
#pragma once

#include "cuda/runtime/device.h"
#include "programs/frame.h"

namespace frontgi::gpu {

static_assert(kBin == kWarp);

struct Faults {
  uint32_t bad_point = kNone, bad_split = kNone, bad_batch = kNone;

  __device__ void assert_none() const {
    assert_on_device(bad_point == kNone,
                     "a point of a search is so large that distances could overflow");
    assert_on_device(bad_split == kNone, "row_splits must rise from 0 to the point count");
    assert_on_device(bad_batch == kNone, "batch must be between 0 and 2^31 - 2");
  }
};

// All that the host reads, in its one wait.
struct Census {
  Faults points, queries;
  unsigned long long pairs = 0, edges = 0, full_rows = 0, longest_row = 0, candidates = 0;
  uint32_t found_far = 0, largest_group = 0;
  FrameChoice choice;
};

template <class R>
struct SortedPoints {
  Matrix<const R> rows;
  DeviceBuffer<R> converted;
  DeviceBuffer<uint32_t> group_of_row, sorted_groups;  // absent if there is one group
  DeviceBuffer<int32_t> order;
};

struct Positions {
  int32_t begin, end;

  __device__ bool hold(int32_t position) const { return position >= begin && position < end; }
};

// [bin][dimension][lane], with the id of each lane's point, or -1 if it may not be found.
template <class R>
struct Bins {
  const R* coordinates;
  const int32_t* ids;
  int64_t points, dimensions;

  __device__ const R* at(int64_t position) const {
    return coordinates + position / kBin * kBin * dimensions + position % kBin;
  }
};

// A tree in which every node has kWarp children, so that a warp tests them all at once. The
// children of node n at some depth are one family, stored as [low and high of each component][lane]
// at first_family(depth) + n, where first_family(depth + 1) = kWarp * first_family(depth) + 1.
template <class R>
struct Boxes {
  R* bounds;
  uint32_t* first_ids;  // [family][lane]: the lowest that may be found
  int components, depth;

  __device__ R* family(int64_t index) const { return bounds + index * 2 * components * kWarp; }
};

inline constexpr int kMostLevels = 6;  // kBin * kWarp^6 exceeds kMaxCount

template <class R>
struct Queries {
  Matrix<const R> rows;
  const int32_t* order;
  const Positions* findable;  // by row; null for all positions
  const bool* mask;
  Self self;
  int32_t list_size;
  Ball<R> ball;
  Neighbours<R> out;
  Census* tally;  // null unless the host will read it again
  bool tallies_edges;
  const bool* answered = nullptr;  // by row: those that brute force is to leave alone

  __device__ bool is_open(int64_t row) const { return !(answered && answered[row]); }
  __device__ Positions positions(int64_t row, int64_t points) const {
    if ((mask && !mask[row]) || !is_open(row)) return {0, 0};
    return findable ? findable[row] : Positions{0, static_cast<int32_t>(points)};
  }
};

template <class T>
SortedPoints<Real<T>> sort_by_group(const Gpu& gpu, const PointSet<T>& set, bool cosine,
                                    Faults* faults);

template <class R>
struct PackedBins {
  DeviceBuffer<R> coordinates;
  DeviceBuffer<int32_t> ids;
  Bins<R> view;
};

template <class R>
PackedBins<R> pack_bins(const Gpu& gpu, const SortedPoints<R>& points, const bool* findable);

// Returns `mask` less each point that has `list_size` identical ones before it in its group.
template <class R>
DeviceBuffer<bool> hide_excess_copies(const Gpu& gpu, const SortedPoints<R>& points,
                                      const bool* mask, int64_t list_size);

// Reorders the points within their groups, so that each aligned run of positions is compact.
// It takes one launch if `largest_group`, which may be an overestimate, is at most this.
inline constexpr int kMostSplitInBlock = 4096;
template <class R>
void sort_into_bins(const Gpu& gpu, SortedPoints<R>& points, Matrix<const R> projected,
                    int64_t largest_group);

template <class R>
struct BoxedBins {
  DeviceBuffer<R> bounds;
  DeviceBuffer<uint32_t> first_ids;
  Boxes<R> view;
};

template <class R>
BoxedBins<R> box_bins(const Gpu& gpu, const Bins<R>& bins, Matrix<const R> projected);

template <class R>
void search_tree(const Gpu& gpu, const Queries<R>& queries, Matrix<const R> projected,
                 const Bins<R>& bins, const Boxes<R>& boxes);

// Says which queries it has answered, or nothing where it would not pay.
DeviceBuffer<bool> search_filtered(const Gpu& gpu, const Queries<float>& queries,
                                   const SortedPoints<float>& points, const Bins<float>& bins,
                                   double group_size);

// Brute force in two launches that fill the GPU, if the search is small and has many dimensions.
template <class R>
bool try_search_by_table(const Gpu& gpu, const Queries<R>& queries, const Bins<R>& query_bins,
                         const Bins<R>& bins);

// Brute force. It does not serve Keep::kCount.
template <class R>
void search_all(const Gpu& gpu, const Queries<R>& queries, const Bins<R>& query_bins,
                const Bins<R>& bins, double group_size);

}  // namespace frontgi::gpu
