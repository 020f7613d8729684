// Tiled brute force. A warp measures a bin against several queries at once, so each coordinate that
// it loads is used several times. Where queries are few, the bins are split among warps too.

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
    const R *theirs = job.bins.at(position), *ours = job.query_bins.at(tile.begin);
    R distance[kTileQueries] = {};
#ifdef __CUDACC__
#pragma unroll 4
#endif
    for (int axis = 0; axis < job.bins.dimensions; ++axis, theirs += kBin, ours += kBin) {
      const Packet<R, kTileQueries> coordinates = load_packet<kTileQueries>(ours);
      FRONTGI_UNROLL
      for (int query = 0; query < kTileQueries; ++query) {
        const R difference = coordinates.at[query] - *theirs;
        distance[query] += difference * difference;
      }
    }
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

}  // namespace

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

template void search_all(const Gpu&, const Queries<float>&, const Bins<float>&, const Bins<float>&,
                         double);
template void search_all(const Gpu&, const Queries<double>&, const Bins<double>&,
                         const Bins<double>&, double);

}  // namespace frontgi::gpu
