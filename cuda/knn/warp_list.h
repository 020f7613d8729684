// One query's candidates, kept sorted by a whole warp. A search knows the list only by `offer` and
// `worst`. Every lane of the warp makes every call.
#pragma once

#include "cuda/knn/search_state.h"

namespace frontgi::gpu {

template <class R>
struct alignas(2 * sizeof(R)) Candidate {
  R distance;  // or the Ball's key in its place
  int32_t id;

  __device__ bool operator<(const Candidate& other) const {
    return distance < other.distance || (distance == other.distance && id < other.id);
  }
};

// Fills the places that no point has taken. It loses every tie.
inline constexpr int32_t kVacant = INT32_MAX;

// The candidates of one offer that beat the worst, with the place where each belongs.
template <class R>
struct Arrivals {
  Candidate<R> candidate[kWarp];
  int32_t place[kWarp];
};

template <class R>
class WarpList {
 public:
  __device__ WarpList(Candidate<R>* entries, int32_t size, Arrivals<R>* arrivals)
      : entries_(entries), size_(size), arrivals_(arrivals) {}

  __device__ void clear(R largest_key) const {
    __syncwarp();
    for (int64_t place = lane_index(); place < size_; place += kWarp)
      entries_[place] = {largest_key, kVacant};
    __syncwarp();
  }

  __device__ Candidate<R> worst() const { return entries_[size_ - 1]; }
  __device__ Candidate<R> operator[](int64_t place) const { return entries_[place]; }

  __device__ void set(int32_t place, Candidate<R> entry) const { entries_[place] = entry; }

  // Each lane offers one candidate, or none with a negative id. All are merged in one step: an
  // entry moves back by the number of arrivals that belong at or before it.
  __device__ void offer(Candidate<R> mine) const {
    const bool passes = mine.id >= 0 && mine < entries_[size_ - 1];
    const uint32_t passing = __ballot_sync(kAllLanes, passes);
    if (passing == 0) return;
    const int count = __popc(passing), lane = lane_index();
    const int32_t place = passes ? place_of(mine) : size_;
    if (passes) {
      const int slot = __popc(passing & ((1u << lane) - 1));
      arrivals_->candidate[slot] = mine;
      arrivals_->place[slot] = place;
    }
    const int32_t first_moved = warp_least(place);
    __syncwarp();

    for (int32_t top = size_ - 1; top >= first_moved; top -= kWarp) {
      const int32_t from = top - lane;
      const Candidate<R> entry = entries_[greater(from, 0)];
      int32_t shift = 0;
      for (int arrival = 0; arrival < count; ++arrival) shift += arrivals_->place[arrival] <= from;
      __syncwarp();
      if (shift > 0 && shift < size_ - from) entries_[from + shift] = entry;
    }
    int32_t ahead = 0;
    for (int arrival = 0; arrival < count; ++arrival) ahead += arrivals_->candidate[arrival] < mine;
    __syncwarp();
    if (ahead < size_ - place) entries_[place + ahead] = mine;
    __syncwarp();
  }

  // Writes the row of `query`, which may itself be among the candidates.
  __device__ void answer(const Queries<R>& queries, int32_t query) const {
    uint32_t own = kNone;
    for (int64_t place = lane_index(); place < size_ && is_set_aside(queries.self);
         place += kWarp) {
      if (entries_[place].id == query) own = place;
    }
    own = warp_least(own);

    const Neighbours<R>& out = queries.out;
    const Range row = out.places(query);
    uint32_t written = 0;
    for (int64_t column = lane_index(); column < row.size(); column += kWarp) {
      int64_t place = column - (queries.self == Self::kFirst);
      place += place >= own;
      const Candidate<R> entry = place < 0       ? Candidate<R>{0, query}
                                 : place < size_ ? entries_[place]
                                                 : Candidate<R>{0, kVacant};
      const bool found = entry.id != kVacant;
      out.index[row.begin + column] = found ? entry.id : -1;
      if (out.distance) out.distance[row.begin + column] = found ? entry.distance : kInfinity<R>;
      if (out.query) out.query[row.begin + column] = query;
      if constexpr (std::is_same_v<R, double>) {
        if (found && entry.distance >= kWholeLimit && queries.tally)
          atomicMax(&queries.tally->found_far, 1u);
      }
      written += found;
    }
    if (!queries.tallies_edges) return;
    written = sum_lanes(written);
    if (lane_index() != 0) return;
    atomicAdd(&queries.tally->edges, static_cast<unsigned long long>(written));
    if (written == row.size()) atomicAdd(&queries.tally->full_rows, 1ull);
  }

 private:
  __device__ int32_t place_of(Candidate<R> candidate) const {
    int32_t low = 0;
    for (int32_t span = size_; span > 1;) {
      const int32_t half = span / 2;
      low += entries_[low + half - 1] < candidate ? half : 0;
      span -= half;
    }
    return low;
  }

  Candidate<R>* const entries_;
  const int32_t size_;
  Arrivals<R>* const arrivals_;
};

// Stands in for a WarpList under Keep::kCount.
template <class R>
class WarpCount {
 public:
  __device__ explicit WarpCount(const Queries<R>& queries)
      : reach_(queries.ball.reach), size_(queries.list_size) {}

  __device__ Candidate<R> worst() const { return {in_ball_ < size_ ? reach_ : R(-1), kVacant}; }

  __device__ void offer(Candidate<R> mine) {
    in_ball_ += __popc(__ballot_sync(kAllLanes, mine.id >= 0 && mine.distance <= reach_));
  }

  __device__ void answer(const Queries<R>& queries, int32_t query) const {
    if (lane_index() != 0) return;
    const unsigned long long length = row_length(queries.self, lesser(in_ball_, size_));
    queries.out.lengths[query] = length;
    atomicAdd(&queries.tally->edges, length);
    atomicMax(&queries.tally->longest_row, length);
  }

 private:
  const R reach_;
  const int32_t size_;
  int32_t in_ball_ = 0;
};

// Where a kernel's warps keep their lists: in shared memory, or for a large k in global memory.
template <class R>
struct ListSpace {
  static constexpr int kWarps = 4;  // per block

  int64_t entries_per_warp;
  Candidate<R>* spilled;
  int extra_bytes;  // of shared memory for each warp, for the kernel's own use

  FRONTGI_HOST_DEVICE int64_t bytes_per_warp() const {
    return round_up(
        sizeof(Arrivals<R>) + extra_bytes + (spilled ? 0 : entries_per_warp * sizeof(Candidate<R>)),
        16);
  }
  __device__ char* warp_memory() const {
    return shared_memory() + threadIdx.x / kWarp * bytes_per_warp();
  }
  __device__ char* extra() const { return warp_memory() + sizeof(Arrivals<R>); }

  // A constant Spilled lets the compiler use shared-memory instructions.
  template <bool Spilled>
  __device__ WarpList<R> list_at(int64_t first, int32_t size) const {
    Candidate<R>* const entries = Spilled ? spilled + thread_index() / kWarp * entries_per_warp
                                          : reinterpret_cast<Candidate<R>*>(extra() + extra_bytes);
    return {entries + first, size, reinterpret_cast<Arrivals<R>*>(warp_memory())};
  }
  template <bool Spilled>
  __device__ WarpList<R> list(int index, int32_t size) const {
    return list_at<Spilled>(int64_t{index} * size, size);
  }
};

// A grid for `tasks`, one per warp at a time, and its lists.
template <class R>
struct ListLaunch {
  ListSpace<R> space;
  DeviceBuffer<Candidate<R>> spill;
  Grid grid;

  ListLaunch(const Gpu& gpu, int64_t tasks, int64_t entries_per_warp, int extra_bytes)
      : space{entries_per_warp, nullptr, extra_bytes} {
    constexpr int kWarps = ListSpace<R>::kWarps;
    int64_t blocks = ceil_div(tasks, kWarps);
    if (kWarps * space.bytes_per_warp() > 40 << 10) {
      blocks = std::min<int64_t>(blocks, 8 * gpu.limits.multiprocessors);
      spill = {gpu, blocks * kWarps * entries_per_warp};
      space.spilled = spill.data();
    }
    grid = {blocks, kWarps * kWarp, kWarps * space.bytes_per_warp()};
  }
};

// Clears the lists of a tile of queries, and notes what each may find. Returns the bins that hold
// it.
template <int Count, class R, class ListOf>
__device__ Range start_tile(const Queries<R>& queries, Range tile, int64_t points,
                            Positions* findable, const ListOf& list) {
  __syncwarp();
  if (lane_index() < Count) {
    findable[lane_index()] =
        lane_index() < tile.size()
            ? queries.positions(queries.order[tile.begin + lane_index()], points)
            : Positions{};
  }
  __syncwarp();
  Range any{points, 0};
  for (int query = 0; query < Count; ++query) {
    list(query).clear(queries.ball.largest_key());
    if (findable[query].begin == findable[query].end) continue;
    any = {lesser<int64_t>(any.begin, findable[query].begin),
           greater<int64_t>(any.end, findable[query].end)};
  }
  return {any.begin / kBin, greater(any.begin / kBin, ceil_div(any.end, kBin))};
}

}  // namespace frontgi::gpu
