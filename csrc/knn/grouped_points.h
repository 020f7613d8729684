// One side of a search, validated, in the arithmetic type, and listed group by group.
#pragma once

#include <vector>

#include "programs/knn_points.h"
#include "runtime/cpu.h"

namespace frontgi {

struct Group {
  int64_t id;
  Range positions;  // in `order`
};

template <class R>
struct GroupedPoints {
  Matrix<const R> rows;
  std::vector<Group> groups;  // by id; none is empty
  Buffer<int32_t> order;      // rows, ascending within each group until a tree reorders them
  Buffer<R> converted;

  // The index in `groups`, or -1.
  int64_t find(int64_t id) const;
};

template <class T>
GroupedPoints<Real<T>> group_points(const Cpu& cpu, const PointSet<T>& set, bool cosine,
                                    const SideNames& names);

}  // namespace frontgi
