// Validates and converts the points, sorts them by group, and packs them into bins.

#include <utility>

#include "cuda/knn/search_state.h"
#include "programs/graph_jobs.h"
#include "programs/knn_jobs.h"

namespace frontgi::gpu {
namespace {

__global__ void write_offsets(Matrix<const int64_t> points, const int64_t* origin,
                              Matrix<double> out) {
  const int64_t row = thread_index() / points.width, axis = thread_index() % points.width;
  if (row < points.rows) out[row][axis] = offset_of(points[row][axis], origin[axis]);
}

template <class T>
struct Preparation {
  PointSet<T> set;
  bool cosine;
  Real<T> limit;
  Matrix<Real<T>> converted;  // absent where x can be read as it is
  uint32_t* group;
  int32_t* order;
  Faults* faults;
  int lanes;  // that share a row, so that a long one is read in whole lines
};

template <class T>
__global__ void prepare_points(Preparation<T> job) {
  using R = Real<T>;
  const PointSet<T>& set = job.set;
  const int64_t index = thread_index(), row = index / job.lanes, dimensions = set.x.width;
  if (index < set.split_count && is_bad_offset(set.splits, index, set.split_count, set.x.rows))
    atomicMin(&job.faults->bad_split, static_cast<uint32_t>(index));
  bool usable = true;
  for (int64_t axis = index % job.lanes; row < set.x.rows && axis < dimensions; axis += job.lanes) {
    const R value = widen(set.x[row][axis]);
    if (job.converted) job.converted[row][axis] = value;
    usable &= is_usable(&value, 1, job.limit);
  }
  if (!usable) atomicMin(&job.faults->bad_point, static_cast<uint32_t>(row));
  __syncwarp();
  if (row >= set.x.rows || index % job.lanes > 0) return;

  job.order[row] = row;
  if (job.cosine) scale_to_unit(job.converted[row], dimensions);

  if (set.splits) job.group[row] = Csr{set.splits, {}, set.split_count - 1}.row_of(row);
  if (!set.batch) return;
  job.group[row] = set.batch[row];
  if (static_cast<uint64_t>(set.batch.unchecked(row)) > kMaxCount)
    atomicMin(&job.faults->bad_batch, static_cast<uint32_t>(row));
}

// A thread for each lane of some of the axes, so that many dimensions do not make one long loop.
constexpr int kAxesPerThread = 8;

template <class R>
__global__ void copy_into_bins(Matrix<const R> rows, const int32_t* order, const bool* findable,
                               R* coordinates, int32_t* ids) {
  const int64_t pieces = ceil_div(rows.width, kAxesPerThread), warp = thread_index() / kWarp,
                bin = warp / pieces;
  const int64_t position = bin * kBin + lane_index();
  if (bin * kBin >= rows.rows) return;
  const int32_t row = position < rows.rows ? order[position] : -1;
  const Range axes = Range{0, rows.width}.piece(warp % pieces, kAxesPerThread);
  if (axes.begin == 0) ids[position] = row >= 0 && (!findable || findable[row]) ? row : -1;
  for (int64_t axis = axes.begin; axis < axes.end; ++axis)
    coordinates[(bin * rows.width + axis) * kBin + lane_index()] = row >= 0 ? rows[row][axis] : 0;
}

template <class R>
__global__ void hash_points(Matrix<const R> rows, const uint32_t* group, const bool* mask,
                            uint32_t* hashes, int32_t* order) {
  const int64_t row = thread_index();
  if (row >= rows.rows) return;
  hashes[row] = mask && !mask[row]
                    ? kNone
                    : hash_point(rows[row], rows.width, group ? scramble(group[row]) : 0);
  order[row] = row;
}

// After a stable sort by hash, copies stand together in the order of their indices.
template <class R>
__global__ void mark_findable(Matrix<const R> rows, const uint32_t* group, const bool* mask,
                              const uint32_t* hashes, const int32_t* order, int64_t list_size,
                              bool* findable) {
  const int64_t position = thread_index();
  if (position >= rows.rows) return;
  const int32_t row = order[position];
  bool excess = position >= list_size && hashes[position - list_size] == hashes[position];
  for (int64_t back = 1; excess && back <= list_size; ++back) {
    const int32_t other = order[position - back];
    excess = (!mask || mask[other]) && (!group || group[other] == group[row]) &&
             same_point(rows[row], rows[other], rows.width);
  }
  findable[row] = !excess && (!mask || mask[row]);
}

}  // namespace

void subtract_origin(const Gpu& gpu, Matrix<const int64_t> points, const int64_t* origin,
                     Matrix<double> out) {
  FRONTGI_LAUNCH(gpu, Grid::of_threads(points.rows * points.width), write_offsets, points, origin,
                 out);
}

template <class T>
SortedPoints<Real<T>> sort_by_group(const Gpu& gpu, const PointSet<T>& set, bool cosine,
                                    Faults* faults) {
  using R = Real<T>;
  const Matrix<const T> x = set.x;
  const bool copies = cosine || !std::is_same_v<T, R>;
  SortedPoints<R> points{{reinterpret_cast<const R*>(x.data), x.rows, x.width, x.stride},
                         {gpu, copies ? x.rows * x.width : 0},
                         {gpu, set.splits || set.batch ? x.rows : 0},
                         {},
                         {gpu, x.rows}};
  const Matrix<R> converted{points.converted.data(), x.rows, x.width, x.width};
  if (copies) points.rows = converted.read_only();
  const Preparation<T> job{set,
                           cosine,
                           coordinate_limit<R>(x.width, cosine),
                           converted,
                           points.group_of_row.data(),
                           points.order.data(),
                           faults,
                           lanes_for(x.width / kAxesPerThread)};
  FRONTGI_LAUNCH(gpu, Grid::of_threads(std::max(x.rows * job.lanes, set.split_count)),
                 prepare_points<T>, job);

  points.sorted_groups = points.group_of_row;
  if (set.batch && x.rows > 0) {
    const DeviceBuffer<int32_t> rows = std::exchange(points.order, {gpu, x.rows});
    points.sorted_groups = {gpu, x.rows};
    sort_pairs(gpu, points.group_of_row.data(), points.sorted_groups.data(), rows.data(),
               points.order.data(), x.rows, 32);
  }
  return points;
}

template <class R>
PackedBins<R> pack_bins(const Gpu& gpu, const SortedPoints<R>& points, const bool* findable) {
  const int64_t lanes = round_up(points.rows.rows, kBin), dimensions = points.rows.width;
  const DeviceBuffer<R> coordinates(gpu, lanes * dimensions);
  const DeviceBuffer<int32_t> ids(gpu, lanes);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(lanes * ceil_div(dimensions, kAxesPerThread)),
                 copy_into_bins<R>, points.rows, points.order.data(), findable, coordinates.data(),
                 ids.data());
  return {coordinates, ids, {coordinates.data(), ids.data(), points.rows.rows, dimensions}};
}

template <class R>
DeviceBuffer<bool> hide_excess_copies(const Gpu& gpu, const SortedPoints<R>& points,
                                      const bool* mask, int64_t list_size) {
  const int64_t count = points.rows.rows;
  const DeviceBuffer<uint32_t> hashes(gpu, count), sorted_hashes(gpu, count);
  const DeviceBuffer<int32_t> rows(gpu, count), sorted_rows(gpu, count);
  const DeviceBuffer<bool> findable(gpu, count);
  const uint32_t* const group = points.group_of_row.data();
  FRONTGI_LAUNCH(gpu, Grid::of_threads(count), hash_points<R>, points.rows, group, mask,
                 hashes.data(), rows.data());
  sort_pairs(gpu, hashes.data(), sorted_hashes.data(), rows.data(), sorted_rows.data(), count, 32);
  FRONTGI_LAUNCH(gpu, Grid::of_threads(count), mark_findable<R>, points.rows, group, mask,
                 sorted_hashes.data(), sorted_rows.data(), list_size, findable.data());
  return findable;
}

#define FRONTGI_INSTANTIATE(T) \
  template SortedPoints<Real<T>> sort_by_group(const Gpu&, const PointSet<T>&, bool, Faults*);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

#define FRONTGI_INSTANTIATE_REAL(R)                                                               \
  template PackedBins<R> pack_bins(const Gpu&, const SortedPoints<R>&, const bool*);              \
  template DeviceBuffer<bool> hide_excess_copies(const Gpu&, const SortedPoints<R>&, const bool*, \
                                                 int64_t);
FRONTGI_INSTANTIATE_REAL(float)
FRONTGI_INSTANTIATE_REAL(double)

}  // namespace frontgi::gpu
