// A target in each lane, against one source at a time.

template <class R>
void repel(const Repulsion<R>& job, Range targets, R* scratch) {
  using V = Vector<R>;
  using Whole = Vector<Integer<R>>;
  constexpr int kWidth = kLanes<R>;
  const int64_t dimensions = job.targets.x.width;
  V *const own = reinterpret_cast<V*>(scratch), *const of_run = own + dimensions,
           *const gradient = of_run + dimensions;
  Whole group = {}, label = {};
  for (int lane = 0; lane < kWidth; ++lane) {
    const int64_t target = std::min(targets.begin + lane, targets.end - 1);
    group[lane] = job.targets.group[target];
    label[lane] = job.targets.label[target];
    for (int64_t axis = 0; axis < dimensions; ++axis) own[axis][lane] = job.targets.x[target][axis];
  }
  for (int64_t axis = 0; axis < dimensions; ++axis) of_run[axis] = gradient[axis] = V{};

  const LabelledPoints<R> all = job.sources;
  const Range sources = all.of_groups(group[0], group[kWidth - 1]);
  V potential = {};
  for (int64_t piece = 0; piece * job.kRun < sources.size(); ++piece) {
    const Range run = sources.piece(piece, job.kRun);
    V sum = {};
    for (int64_t source = run.begin; source < run.end; ++source) {
      const R* const point = all.x[source];
      V distance = {};
      for (int64_t axis = 0; axis < dimensions; ++axis) {
        const V offset = own[axis] - point[axis];
        distance += offset * offset;
      }
      if (lane_bits(distance >= 1) == lanes_within<kWidth>(kWidth)) continue;  // NaN passes
      V charge = distance >= 1 ? V{} : splat<V>(job.charge[source]);
      charge = group == all.group[source] ? charge : V{};
      charge = label == all.label[source] ? V{} : charge;
      distance = square_root(distance);
      sum += charge * relu(1 - distance);
      const V slope = distance == 0 ? V{} : charge / distance;
      for (int64_t axis = 0; axis < dimensions; ++axis)
        of_run[axis] -= slope * (own[axis] - point[axis]);
    }
    potential += sum;
    for (int64_t axis = 0; axis < dimensions; ++axis) {
      gradient[axis] += of_run[axis];
      of_run[axis] = V{};
    }
  }
  for (int lane = 0; lane < targets.size(); ++lane) {
    job.potential[targets.begin + lane] = potential[lane];
    for (int64_t axis = 0; axis < dimensions; ++axis)
      job.gradient[targets.begin + lane][axis] = gradient[axis][lane];
  }
}
