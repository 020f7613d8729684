#include "knn/grouped_points.h"

#include <algorithm>
#include <numeric>

#include "graph/validate.h"
#include "programs/knn_jobs.h"
#include "runtime/cpu.h"
#include "simd/conversions.h"

namespace frontgi {
namespace {

template <class T>
void convert_and_check(const Cpu& cpu, Matrix<const T> x, bool cosine, const SideNames& names,
                       GroupedPoints<Real<T>>& out) {
  using R = Real<T>;
  const bool copies = cosine || !std::is_same_v<T, R>;
  out.converted = Buffer<R>(copies ? x.rows * x.width : 0);
  const Matrix<R> copy{out.converted.data(), x.rows, x.width, x.width};
  out.rows = copies
                 ? copy.read_only()
                 : Matrix<const R>{reinterpret_cast<const R*>(x.data), x.rows, x.width, x.stride};

  const auto widen = cpu.kernels<Conversions<T>>().widen;
  const R limit = coordinate_limit<R>(x.width, cosine);
  Team team = cpu.team(x.rows * (4.0 + x.width));
  std::vector<int64_t> first_bad(team.task_count(), x.rows);
  team.share(team.task_count(), [&](int64_t task) {
    const Range rows = Range{0, x.rows}.part(task, team.task_count());
    if (copies) widen(x.row_range(rows), copy.row_range(rows));
    std::iota(out.order.data() + rows.begin, out.order.data() + rows.end, rows.begin);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (!is_usable(out.rows[row], x.width, limit)) {
        first_bad[task] = row;
        return;
      }
      if (cosine) scale_to_unit(copy[row], x.width);
    }
  });
  if (const int64_t row = std::ranges::min(first_bad); row < x.rows)
    throw_bad_point(names, row, limit);
}

std::vector<Group> groups_of_splits(Ids splits, int64_t count, int64_t points,
                                    const SideNames& names) {
  std::vector<Group> groups;
  for (int64_t index = 0; index < count; ++index) {
    if (is_bad_offset(splits, index, count, points)) throw_bad_split(names, index, points);
    if (index > 0 && splits[index] > splits[index - 1])
      groups.push_back({index - 1, {splits[index - 1], splits[index]}});
  }
  return groups;
}

std::vector<Group> groups_of_batch(const Cpu& cpu, Ids batch, int64_t points,
                                   const SideNames& names, int32_t* order) {
  for (int64_t row = 0; row < points; ++row) {
    if (batch.unchecked(row) < 0 || batch.unchecked(row) > kMaxCount) throw_bad_batch(names, row);
  }
  if (!is_ascending(cpu, batch, points)) {
    std::stable_sort(order, order + points,
                     [&](int32_t left, int32_t right) { return batch[left] < batch[right]; });
  }
  std::vector<Group> groups;
  for (int64_t position = 0; position < points; ++position) {
    const int64_t id = batch[order[position]];
    if (groups.empty() || groups.back().id != id) groups.push_back({id, {position, position}});
    ++groups.back().positions.end;
  }
  return groups;
}

}  // namespace

void subtract_origin(const Cpu&, Matrix<const int64_t> points, const int64_t* origin,
                     Matrix<double> out) {
  for (int64_t row = 0; row < points.rows; ++row)
    std::transform(points[row], points[row] + points.width, origin, out[row], offset_of);
}

template <class R>
int64_t GroupedPoints<R>::find(int64_t id) const {
  const auto found = std::ranges::lower_bound(groups, id, {}, &Group::id);
  return found != groups.end() && found->id == id ? found - groups.begin() : -1;
}

template <class T>
GroupedPoints<Real<T>> group_points(const Cpu& cpu, const PointSet<T>& set, bool cosine,
                                    const SideNames& names) {
  const int64_t points = set.x.rows;
  GroupedPoints<Real<T>> out;
  out.order = Buffer<int32_t>(points + kBin);  // a short bin is read whole
  std::fill_n(out.order.data() + points, kBin, 0);
  convert_and_check(cpu, set.x, cosine, names, out);
  if (set.splits) {
    out.groups = groups_of_splits(set.splits, set.split_count, points, names);
  } else if (set.batch) {
    out.groups = groups_of_batch(cpu, set.batch, points, names, out.order.data());
  } else if (points > 0) {
    out.groups = {{0, {0, points}}};
  }
  return out;
}

template struct GroupedPoints<float>;
template struct GroupedPoints<double>;

#define FRONTGI_INSTANTIATE(T)                                                       \
  template GroupedPoints<Real<T>> group_points(const Cpu&, const PointSet<T>&, bool, \
                                               const SideNames&);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
