// Tiled brute force. A warp measures a bin against several queries at once, so each coordinate that
// it loads is used several times. Where queries are few, the bins are split among warps too. A
// small search in many dimensions first writes a table of all its distances.

#include "cuda/knn/warp_list.h"

namespace frontgi::gpu {
namespace {

// The queries in a thread's tile, which gives 24 operations for three loads.
constexpr int kTileQueries = 8;

template <class R>
struct BruteSearch {
  Queries<R> queries;
  Bins<R> query_bins, bins;
  ListSpace<R> space;
  int64_t parts;
  Candidate<R>* partial;  // [position][part][list_size], where there are several parts
};

// The distances from a tile of queries to this lane's point.
template <class R>
FRONTGI_INLINE void measure(const BruteSearch<R>& job, Range tile, int32_t position,
                            R (&distance)[kTileQueries]) {
  const R *theirs = job.bins.at(position), *ours = job.query_bins.at(tile.begin);
  FRONTGI_UNROLL_4
  for (int axis = 0; axis < job.bins.dimensions; ++axis, theirs += kBin, ours += kBin) {
    const Packet<R, kTileQueries> coordinates = load_packet<kTileQueries>(ours);
    FRONTGI_UNROLL
    for (int query = 0; query < kTileQueries; ++query) {
      const R difference = coordinates.at[query] - *theirs;
      distance[query] += difference * difference;
    }
  }
}

template <class R, bool Spilled>
__device__ void search_tile(const BruteSearch<R>& job, Range tile, int64_t part) {
  const Queries<R>& queries = job.queries;
  const auto list = [&](int query) {
    return job.space.template list<Spilled>(query, queries.list_size);
  };
  Positions* const findable = reinterpret_cast<Positions*>(job.space.extra());
  const Range bins = start_tile<kTileQueries>(queries, tile, job.bins.points, findable, list)
                         .part(part, job.parts);
  if (queries.tally && part == 0 && lane_index() < kTileQueries) {
    const Positions own = findable[lane_index()];
    atomicAdd(&queries.tally->candidates, static_cast<unsigned long long>(own.end - own.begin));
  }

  for (int64_t bin = bins.begin; bin < bins.end; ++bin) {
    const int32_t position = bin * kBin + lane_index(), id = job.bins.ids[position];
    R distance[kTileQueries] = {};
    measure(job, tile, position, distance);
    FRONTGI_UNROLL
    for (int query = 0; query < kTileQueries; ++query) {
      list(query).offer(
          {queries.ball.key(distance[query], id), findable[query].hold(position) ? id : -1});
    }
  }

  for (int query = 0; query < tile.size(); ++query) {
    if (!queries.is_open(queries.order[tile.begin + query])) continue;
    if (job.parts == 1) {
      list(query).answer(queries, queries.order[tile.begin + query]);
      continue;
    }
    Candidate<R>* const partial =
        job.partial + ((tile.begin + query) * job.parts + part) * queries.list_size;
    for (int64_t place = lane_index(); place < queries.list_size; place += kWarp)
      partial[place] = list(query)[place];
  }
}

template <class R, bool Spilled>
__global__ void __launch_bounds__(ListSpace<R>::kWarps* kWarp, 4)
    search_tiles(const __grid_constant__ BruteSearch<R> job) {
  const Range queries{0, job.queries.rows.rows};
  const int64_t tiles = ceil_div(queries.end, kTileQueries);
  for (int64_t task = thread_index() / kWarp; task < tiles * job.parts; task += warp_count()) {
    search_tile<R, Spilled>(job, queries.piece(task % tiles, kTileQueries), task / tiles);
  }
}

template <class R, bool Spilled>
__global__ void __launch_bounds__(ListSpace<R>::kWarps* kWarp)
    merge_parts(const __grid_constant__ BruteSearch<R> job) {
  const Queries<R>& queries = job.queries;
  const WarpList<R> list = job.space.template list<Spilled>(0, queries.list_size);
  const int64_t entries = job.parts * queries.list_size;
  for (int64_t position = thread_index() / kWarp; position < queries.rows.rows;
       position += warp_count()) {
    if (!queries.is_open(queries.order[position])) continue;
    list.clear(queries.ball.largest_key());
    // Every part's best first, which soon leaves the rest nothing to add.
    for (int64_t entry = lane_index(); entry < round_up(entries, kWarp); entry += kWarp) {
      const int64_t at =
          position * entries + entry % job.parts * queries.list_size + entry / job.parts;
      list.offer(entry < entries ? job.partial[at] : Candidate<R>{0, -1});
    }
    list.answer(queries, queries.order[position]);
  }
}

// A warp for each tile and bin. The table is by the positions of the query and of the point.
template <class R>
__global__ void fill_table(const __grid_constant__ BruteSearch<R> job, Matrix<R> table) {
  const int64_t task = thread_index() / kWarp, tiles = ceil_div(table.rows, kTileQueries);
  const Range tile = Range{0, table.rows}.piece(task % tiles, kTileQueries);
  const int64_t first = task / tiles * kBin;
  const Positions own =
      lane_index() < tile.size()
          ? job.queries.positions(job.queries.order[tile.begin + lane_index()], job.bins.points)
          : Positions{};
  if (!__ballot_sync(kAllLanes, own.begin < first + kBin && own.end > first)) return;
  R distance[kTileQueries] = {};
  measure(job, tile, first + lane_index(), distance);
  FRONTGI_UNROLL
  for (int query = 0; query < kTileQueries; ++query) {
    if (query < tile.size()) table[tile.begin + query][first + lane_index()] = distance[query];
  }
}

// A warp for each query.
template <class R, bool Spilled>
__global__ void __launch_bounds__(ListSpace<R>::kWarps* kWarp)
    select_from_table(const __grid_constant__ BruteSearch<R> job, Matrix<R> table) {
  const Queries<R>& queries = job.queries;
  const WarpList<R> list = job.space.template list<Spilled>(0, queries.list_size);
  for (int64_t query = thread_index() / kWarp; query < table.rows; query += warp_count()) {
    const Positions own = queries.positions(queries.order[query], job.bins.points);
    if (queries.tally && lane_index() == 0)
      atomicAdd(&queries.tally->candidates, static_cast<unsigned long long>(own.end - own.begin));
    list.clear(queries.ball.largest_key());
    for (int32_t first = own.begin; first < own.end; first += kWarp) {
      const int32_t position = lesser(first + lane_index(), own.end - 1);
      const int32_t id = position == first + lane_index() ? job.bins.ids[position] : -1;
      list.offer({queries.ball.key(table[query][position], id), id});
    }
    list.answer(queries, queries.order[query]);
  }
}

}  // namespace

template <class R>
bool try_search_by_table(const Gpu& gpu, const Queries<R>& queries, const Bins<R>& query_bins,
                         const Bins<R>& bins) {
  const int64_t count = queries.rows.rows, width = round_up(bins.points, kBin);
  // A row must be short enough for one warp, and the table small enough to stay in L2.
  if (bins.dimensions < 16 || width > kBin * gpu.limits.multiprocessors ||
      count * width * int64_t{sizeof(R)} > gpu.limits.l2_bytes / 2)
    return false;
  const DeviceBuffer<R> distances(gpu, count * width);
  const Matrix<R> table{distances.data(), count, width, width};
  const ListLaunch<R> selecting(gpu, count, queries.list_size, 0);
  const BruteSearch<R> job{queries, query_bins, bins, selecting.space, 1, nullptr};
  FRONTGI_LAUNCH(gpu, Grid::of_threads(ceil_div(count, kTileQueries) * width), fill_table<R>, job,
                 table);
  launch(gpu, "select_from_table", selecting.grid,
         job.space.spilled ? select_from_table<R, true> : select_from_table<R, false>, job, table);
  return true;
}

template <class R>
void search_all(const Gpu& gpu, const Queries<R>& queries, const Bins<R>& query_bins,
                const Bins<R>& bins, double group_size) {
  const int64_t count = queries.rows.rows, size = queries.list_size,
                tiles = ceil_div(count, kTileQueries);
  const auto most_parts = static_cast<int64_t>(group_size / std::max<int64_t>(4 * kBin, 4 * size));
  const int64_t parts =
      std::max<int64_t>(std::min(16 * gpu.limits.multiprocessors / tiles, most_parts), 1);
  const DeviceBuffer<Candidate<R>> partial(gpu, parts > 1 ? count * parts * size : 0);

  const ListLaunch<R> searching(gpu, tiles * parts, kTileQueries * size,
                                kTileQueries * sizeof(Positions));
  BruteSearch<R> job{queries, query_bins, bins, searching.space, parts, partial.data()};
  launch(gpu, "search_tiles", searching.grid,
         job.space.spilled ? search_tiles<R, true> : search_tiles<R, false>, job);
  if (parts == 1) return;
  const ListLaunch<R> merging(gpu, count, size, 0);
  job.space = merging.space;
  launch(gpu, "merge_parts", merging.grid,
         job.space.spilled ? merge_parts<R, true> : merge_parts<R, false>, job);
}

#define FRONTGI_INSTANTIATE(R)                                                     \
  template bool try_search_by_table(const Gpu&, const Queries<R>&, const Bins<R>&, \
                                    const Bins<R>&);                               \
  template void search_all(const Gpu&, const Queries<R>&, const Bins<R>&, const Bins<R>&, double);
FRONTGI_INSTANTIATE(float)
FRONTGI_INSTANTIATE(double)

}  // namespace frontgi::gpu
