#include "points/point_kernels.h"

namespace frontgi {

template <class R>
void repulsion(const Cpu& cpu, const Repulsion<R>& job) {
  const PointKernels<R>& kernels = cpu.kernels<PointKernels<R>>();
  const Range targets{0, job.targets.x.rows};
  const int64_t tiles = ceil_div(targets.size(), kernels.lanes), dimensions = job.targets.x.width;
  Team team = cpu.team(2.0 * tiles * job.sources.x.rows * dimensions);
  const PerWorker<R> scratch(team, 3 * kernels.lanes * dimensions);
  cpu.slice.share(
      team, tiles, team.task_count(),
      [&](Worker& worker, int64_t tile) {
        kernels.repel(job, targets.piece(tile, kernels.lanes), scratch.of(worker));
      },
      [] {});
}

template void repulsion(const Cpu&, const Repulsion<float>&);
template void repulsion(const Cpu&, const Repulsion<double>&);

}  // namespace frontgi
