// A warp per target, whose lanes share its sources.

#include "cuda/runtime/device.h"
#include "programs/point_jobs.h"

namespace frontgi::gpu {
namespace {

// The gradient is kept in registers, for this many axes at a time.
constexpr int kAxes = 4;

template <class R>
__global__ void repel(Repulsion<R> job) {
  const int64_t target = thread_index() / kWarp, dimensions = job.targets.x.width;
  if (target >= job.targets.x.rows) return;
  const R* const own = job.targets.x[target];
  const Range sources = job.sources.of_groups(job.targets.group[target], job.targets.group[target]);
  for (int64_t first = 0; first < dimensions; first += kAxes) {
    R potential = 0, gradient[kAxes] = {};
    for (int64_t source = sources.begin + lane_index(); source < sources.end; source += kWarp) {
      const R* const point = job.sources.x[source];
      R distance = 0;
      for (int64_t axis = 0; axis < dimensions; ++axis)
        distance += (own[axis] - point[axis]) * (own[axis] - point[axis]);
      if (distance >= 1 || job.sources.label[source] == job.targets.label[target]) continue;
      distance = std::sqrt(distance);
      potential += job.charge[source] * (1 - distance);
      const R slope = distance == 0 ? 0 : job.charge[source] / distance;
      FRONTGI_UNROLL
      for (int axis = 0; axis < kAxes; ++axis) {
        if (first + axis < dimensions)
          gradient[axis] -= slope * (own[first + axis] - point[first + axis]);
      }
    }
    potential = sum_lanes(potential);
    if (lane_index() == 0) job.potential[target] = potential;
    FRONTGI_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const R sum = sum_lanes(gradient[axis]);
      if (lane_index() == 0 && first + axis < dimensions) job.gradient[target][first + axis] = sum;
    }
  }
}

}  // namespace

template <class R>
void repulsion(const Gpu& gpu, const Repulsion<R>& job) {
  FRONTGI_LAUNCH(gpu, Grid::of_threads(job.targets.x.rows * kWarp), repel<R>, job);
}

template void repulsion(const Gpu&, const Repulsion<float>&);
template void repulsion(const Gpu&, const Repulsion<double>&);

}  // namespace frontgi::gpu
