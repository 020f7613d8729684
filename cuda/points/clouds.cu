#include "cuda/points/clouds.h"

namespace frontgi::gpu {
namespace {

// The validation's results. Each field is the least that any thread has found.
struct Findings {
  uint32_t bad_point, bad_split, complement_of_largest;
};

template <class R>
__global__ void check_clouds(PointSet<R> clouds, R limit, Findings* found) {
  const int64_t index = thread_index();
  if (index < clouds.x.rows && !is_usable(clouds.x[index], clouds.x.width, limit))
    atomicMin(&found->bad_point, uint32_t(index));
  if (index < clouds.split_count &&
      is_bad_offset(clouds.splits, index, clouds.split_count, clouds.x.rows))
    atomicMin(&found->bad_split, uint32_t(index));
  if (index < count_of(clouds))
    atomicMin(&found->complement_of_largest, ~uint32_t(rows_of(clouds, index).size()));
}

}  // namespace

template <class R>
int64_t validate_clouds(const Gpu& gpu, const PointSet<R>& clouds) {
  const DeviceBuffer<Findings> room(gpu, 1);
  const R limit = coordinate_limit<R>(clouds.x.width, false);
  fill_bytes(gpu, room.data(), 0xff, sizeof(Findings));
  FRONTGI_LAUNCH(gpu, Grid::of_threads(std::max(clouds.x.rows, clouds.split_count)),
                 check_clouds<R>, clouds, limit, room.data());
  const Findings found = read_back(gpu, room.data());
  if (found.bad_point != kNone) throw_bad_point(kPointNames, found.bad_point, limit);
  if (found.bad_split != kNone) throw_bad_split(kPointNames, found.bad_split, clouds.x.rows);
  return ~found.complement_of_largest;
}

template int64_t validate_clouds(const Gpu&, const PointSet<float>&);
template int64_t validate_clouds(const Gpu&, const PointSet<double>&);

}  // namespace frontgi::gpu
