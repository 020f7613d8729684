// Brute force behind a matrix product, which gives a lower bound of every distance. A query lists
// the points of least bound, a few more than it wants, and measures only those. Its answer is
// proven if the last distance is below the last bound. Otherwise the query is left to search_all.

#include "cuda/knn/patch.h"
#include "cuda/knn/warp_list.h"
#include "programs/knn_points.h"

namespace frontgi::gpu {
namespace {

constexpr int kTileQueries = Patch::kRows, kLeastSpares = 8;

// Points less a centre, which keeps their norms, and so the product's error, small.
struct Centred {
  const int32_t* order;
  int64_t count;
  float* floors;  // by position: the squared norm, less its share of the error
};

struct FilteredSearch {
  Queries<float> queries;
  Bins<float> bins;
  Matrix<const float> points;
  const Word* query_rows;
  const float *query_floors, *point_floors;
  Strips strips;  // a bin is a strip
  ListSpace<float> space;
  int32_t listed, parts;
  Candidate<float>* bounds;  // [position][part][listed]
  bool* answered;
};

// Finds a centre to subtract from the points. Any centre gives the right neighbours.
__global__ void find_centre(Matrix<const float> points, float* centre) {
  constexpr int kSamples = 32;
  const int64_t axis = thread_index();
  if (axis >= points.width) return;
  float mean = 0;
  for (int sample = 0; sample < kSamples; ++sample)
    mean += points[sample_index(sample, kSamples, points.rows)][axis] / kSamples;
  centre[axis] = mean;
}

// With q and p centred, the distance is at least floor(q) + floor(p) - 2 q.p. TF32 rounds each
// factor by 2^-11, which puts 2 q.p off by 2^-10 of the two squared norms. Twice that leaves room
// for centring. Each of the sums, the distance's own too, errs by less than 2^-22 for each term.
__device__ float floor_of(float squared_norm, int64_t dimensions) {
  const float share = 0x1p-9f + dimensions * 0x1p-20f;
  return squared_norm * (1 - share) - dimensions * 0x1p-100f;  // the last is for underflow
}

// A warp for each position, padding included. Queries become rows, and points become strips.
__global__ void centre_points(Matrix<const float> rows, const float* centre, Centred job,
                              Word* as_rows, Strips strips) {
  const int64_t position = thread_index() / kWarp, words = strips.steps * kStepWords;
  float norm = 0;
  for (int64_t word = lane_index(); word < words; word += kWarp) {
    Word values = {};
    FRONTGI_UNROLL
    for (int c = 0; c < 4; ++c) {
      const int64_t axis = 4 * word + c;
      if (position < job.count && axis < rows.width)
        values.at[c] = rows[job.order[position]][axis] - centre[axis];
      norm += values.at[c] * values.at[c];
    }
    if (as_rows) {
      as_rows[position * words + word] = rounded(values);
    } else {
      strips.set(position, word, rounded(values));
    }
  }
  norm = sum_lanes(norm);
  if (lane_index() == 0) job.floors[position] = floor_of(norm, rows.width);
}

// A warp's own shared memory.
struct Workspace {
  Positions findable[kTileQueries];
  float bounds[kTileQueries][kBin + 1];  // the odd stride spreads a patch over the banks
};

// Lists the least bounds of a tile of queries, among one part of their bins. The warps of a block
// have the same part, and so share its strips in L1.
__global__ void __launch_bounds__(ListSpace<float>::kWarps* kWarp, 4)
    filter_tiles(const __grid_constant__ FilteredSearch job) {
  const int64_t part = blockIdx.x % job.parts;
  const Range tile = Range{0, job.queries.rows.rows}.piece(
      blockIdx.x / job.parts * job.space.kWarps + threadIdx.x / kWarp, kTileQueries);
  if (tile.size() <= 0) return;
  Workspace& shared = *reinterpret_cast<Workspace*>(job.space.extra());
  const auto list = [&](int query) { return job.space.list<false>(query, job.listed); };
  const Range bins =
      start_tile<kTileQueries>(job.queries, tile, job.bins.points, shared.findable, list)
          .part(part, job.parts);
  for (int64_t bin = bins.begin; bin < bins.end; ++bin) {
    const Patch patch(job.query_rows + tile.begin * job.strips.steps * kStepWords, job.strips, bin);
    __syncwarp();
    FRONTGI_UNROLL
    for (int row = 0; row < patch.kLaneRows; ++row) {
      const float floor = job.query_floors[tile.begin + patch.row_of(row)];
      FRONTGI_UNROLL
      for (int c = 0; c < kLaneOutputs; ++c)
        shared.bounds[patch.row_of(row)][patch.first_output() + c] = floor - 2 * patch.sum[row][c];
    }
    __syncwarp();
    const int32_t position = bin * kBin + lane_index(), id = job.bins.ids[position];
    const float floor = job.point_floors[position];
    FRONTGI_ROLLED
    for (int query = 0; query < tile.size(); ++query) {
      list(query).offer({shared.bounds[query][lane_index()] + floor,
                         shared.findable[query].hold(position) ? id : -1});
    }
  }
  for (int query = 0; query < tile.size(); ++query) {
    Candidate<float>* const kept =
        job.bounds + ((tile.begin + query) * job.parts + part) * job.listed;
    for (int place = lane_index(); place < job.listed; place += kWarp)
      kept[place] = list(query)[place];
  }
}

// A warp for each query joins the parts' lists, and measures the points that remain.
__global__ void __launch_bounds__(ListSpace<float>::kWarps* kWarp)
    measure_listed(const __grid_constant__ FilteredSearch job) {
  const Queries<float>& queries = job.queries;
  const int64_t position = thread_index() / kWarp;
  if (position >= queries.rows.rows) return;
  const int32_t row = queries.order[position];
  const WarpList<float> listed = job.space.list<false>(0, job.listed),
                        exact = job.space.list_at<false>(job.listed, queries.list_size);
  listed.clear(queries.ball.largest_key());
  for (int entry = lane_index(); entry < job.parts * job.listed; entry += kWarp)
    listed.offer(job.bounds[position * job.parts * job.listed + entry]);
  exact.clear(queries.ball.reach);
  for (int place = lane_index(); place < job.listed; place += kWarp) {
    const int32_t id = listed[place].id == kVacant ? -1 : listed[place].id;
    float distance = 0;
    for (int axis = 0; id >= 0 && axis < job.points.width; ++axis) {
      const float difference = queries.rows[row][axis] - job.points[id][axis];
      distance += difference * difference;
    }
    exact.offer({distance, id});
  }
  const bool proven =
      listed.worst().id == kVacant || exact.worst().distance < listed.worst().distance;
  if (proven) exact.answer(queries, row);
  if (lane_index() == 0) job.answered[row] = proven;
}

}  // namespace

DeviceBuffer<bool> search_filtered(const Gpu& gpu, const Queries<float>& queries,
                                   const SortedPoints<float>& points, const Bins<float>& bins,
                                   double group_size) {
  const int64_t count = queries.rows.rows, dimensions = bins.dimensions;
  const int64_t tiles = ceil_div(count, kTileQueries),
                listed = round_up(queries.list_size + kLeastSpares, kWarp);
  const ListSpace<float> space{kTileQueries * listed, nullptr, sizeof(Workspace)},
      measuring{listed + queries.list_size, nullptr, 0};
  const int64_t blocks = ceil_div(tiles, space.kWarps), wave = 4 * gpu.limits.multiprocessors;
  const int64_t parts =
      std::max<int64_t>(std::min<double>(wave / blocks, group_size / (8 * listed)), 1);
  const Grid grid{blocks * parts, space.kWarps * kWarp, space.kWarps * space.bytes_per_warp()};
  // Few dimensions are as quickly measured, and so is a small search.
  if (queries.ball.keep != Keep::kNearest || dimensions < 16 || dimensions > 1 << 16 ||
      group_size < 4 * listed || count * group_size * dimensions < 0x1p16 * wave ||
      count < kTileQueries || grid.shared_bytes > gpu.limits.shared_bytes)
    return {};

  const int64_t steps = ceil_div(dimensions, kStepDepth), padded_queries = round_up(count, kBin),
                padded_points = round_up(bins.points, kBin);
  const DeviceBuffer<float> centre(gpu, dimensions), query_floors(gpu, padded_queries),
      point_floors(gpu, padded_points);
  const DeviceBuffer<Word> query_rows(gpu, padded_queries * steps * kStepWords),
      words(gpu, Strips::words_for(bins.points, steps));
  // Whatever torch allows: the margin covers TF32, and no distance comes from the product.
  const Strips strips{words.data(), steps};
  const DeviceBuffer<Candidate<float>> bounds(gpu, count * parts * listed);
  const DeviceBuffer<bool> answered(gpu, count);

  FRONTGI_LAUNCH(gpu, Grid::of_threads(dimensions), find_centre, points.rows, centre.data());
  FRONTGI_LAUNCH(gpu, Grid::of_threads(padded_queries * kWarp), centre_points, queries.rows,
                 centre.data(), Centred{queries.order, count, query_floors.data()},
                 query_rows.data(), strips);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(padded_points * kWarp), centre_points, points.rows,
                 centre.data(), Centred{points.order.data(), bins.points, point_floors.data()},
                 nullptr, strips);
  FilteredSearch job{
      queries, bins,  points.rows,     query_rows.data(), query_floors.data(), point_floors.data(),
      strips,  space, int32_t(listed), int32_t(parts),    bounds.data(),       answered.data()};
  FRONTGI_LAUNCH(gpu, grid, filter_tiles, job);
  job.space = measuring;
  FRONTGI_LAUNCH(gpu,
                 (Grid{ceil_div(count, space.kWarps), grid.threads,
                       space.kWarps * measuring.bytes_per_warp()}),
                 measure_listed, job);
  return answered;
}

}  // namespace frontgi::gpu
