// One tree per group. Each node is split along its widest component, at the multiple of kBin
// nearest to its median, so bins are full however the points cluster.
#pragma once

#include "knn/findable.h"
#include "knn/tasks.h"

namespace frontgi {

template <class R>
class Tree {
 public:
  // Reorders the points within each group. Without `projected`, each group stays one leaf.
  Tree(const Cpu& cpu, GroupedPoints<R>& points, Matrix<const R> projected);

  // Copies the points into their bins and boxes them, after which the tree can be searched.
  void fill(const Cpu& cpu, const Findable& findable);

  int64_t root_of(int64_t group) const { return roots_[group]; }
  TreeView<R> view() const;

 private:
  struct SplitScratch;

  int32_t widest_component(Range positions) const;
  void split(int64_t node, const SplitScratch& scratch);
  void split_down_to_bins(int64_t node, const SplitScratch& scratch);
  void fill_leaf(int64_t node, const Findable& findable);
  R* box(int64_t node) const { return boxes_.data() + node * 2 * axes_.size(); }

  const GroupedPoints<R>& points_;
  const Matrix<const R> projected_;
  std::vector<int64_t> roots_;
  std::vector<Node> nodes_;
  std::vector<int32_t> axes_;
  Buffer<R> boxes_, bins_;
};

}  // namespace frontgi
