// Makes a batch from the tensors in which a data set keeps all its graphs.
#pragma once

#include "ops/sampling.h"

namespace frontgi::ops {

// Graph g has the entries from slices[g] to slices[g + 1] of each value: along its first axis, or
// if it holds indices of nodes, along its last. Those are raised by the nodes of the graphs before.
// The picked graphs' node counts are `counts`, or else their lengths in `node_slices`.
//
// It gives each value and its slices, and then each node's graph and where each graph's nodes
// begin.
inline constexpr char kCollateSchema[] =
    "_collate(Tensor[] values, Tensor[] slices, int[] holds_indices, int[] picks, int[] counts, "
    "Tensor node_slices) -> Tensor[]";

class Slices {
 public:
  Slices(const Tensor& slices, const std::vector<int64_t>& picks, int64_t length) : ends_{0} {
    require(slices.is_cpu(), "slices must be on the CPU");
    const Tensor checked = id_vector("slices", slices, slices);
    const int64_t graphs = checked.size(0) - 1;
    const Ids offsets = ids(checked);
    for (const int64_t pick : picks) {
      require<std::out_of_range>(pick >= 0 && pick < graphs, "graph ", pick, " is not among the ",
                                 graphs);
      const Range own =
          parts_.emplace_back(Range{offsets.unchecked(pick), offsets.unchecked(pick + 1)});
      require_value(own.begin >= 0 && own.begin <= own.end && own.end <= length,
                    "slices do not fit their value");
      ends_.push_back(ends_.back() + own.size());
    }
  }

  const std::vector<Range>& parts() const { return parts_; }
  const std::vector<int64_t>& ends() const { return ends_; }

 private:
  std::vector<Range> parts_;
  std::vector<int64_t> ends_;
};

inline Tensor joined_rows(const Tensor& value, const Slices& slices) {
  std::vector<int64_t> sizes = value.sizes().vec();
  sizes[0] = slices.ends().back();
  const int64_t bytes = row_bytes(value);
  const Tensor out = allocate(value, sizes, value.scalar_type());
  const char* const from = pointer<char>(value);
  char* to = pointer<char>(out);
  for (const Range part : slices.parts())
    to = std::copy_n(from + part.begin * bytes, part.size() * bytes, to);
  return out;
}

template <class Id>
Tensor joined_indices(const Tensor& value, const Slices& slices,
                      const std::vector<int64_t>& first_nodes) {
  std::vector<int64_t> sizes = value.sizes().vec();
  const int64_t length = std::exchange(sizes.back(), slices.ends().back());
  const Tensor out = allocate(value, sizes, value.scalar_type());
  Id* to = pointer<Id>(out);
  for (const Id *row = pointer<Id>(value), *const end = row + value.numel(); row < end;
       row += length) {
    for (size_t graph = 0; graph < slices.parts().size(); ++graph) {
      const Range part = slices.parts()[graph];
      const Id first = first_nodes[graph];
      to = std::transform(row + part.begin, row + part.end, to,
                          [=](Id id) { return Id(id + first); });
    }
  }
  return out;
}

inline std::vector<Tensor> collate_op(std::vector<Tensor> values, std::vector<Tensor> slices,
                                      std::vector<int64_t> holds_indices,
                                      std::vector<int64_t> picks, std::vector<int64_t> counts,
                                      Tensor node_slices) {
  require_value(slices.size() == values.size() && holds_indices.size() == values.size() &&
                    (counts.empty() || counts.size() == picks.size()),
                "the lists do not fit each other");
  require(node_slices.is_cpu(), "slices must be on the CPU");
  std::vector<int64_t> first_nodes{0};
  for (const int64_t count : counts) {
    require_node_count("num_nodes", count);
    first_nodes.push_back(first_nodes.back() + count);
  }
  if (counts.empty()) first_nodes = Slices(node_slices, picks, INT64_MAX >> 24).ends();

  std::vector<Tensor> results;
  for (size_t at = 0; at < values.size(); ++at) {
    const Tensor& value = values[at];
    const ScalarType type = value.scalar_type();
    require(value.is_cpu() && value.dim() > 0 && value.is_contiguous() &&
                (!holds_indices[at] || type == ScalarType::Long || type == ScalarType::Int),
            "a value must be contiguous and on the CPU, and indices must be int32 or int64");
    const Slices own(slices[at], picks, value.size(holds_indices[at] ? value.dim() - 1 : 0));
    results.push_back(!holds_indices[at] ? joined_rows(value, own)
                      : type == ScalarType::Long
                          ? joined_indices<uint64_t>(value, own, first_nodes)
                          : joined_indices<uint32_t>(value, own, first_nodes));
    results.push_back(vector_tensor(node_slices, own.ends()));
  }
  int64_t* const batch = pointer<int64_t>(
      results.emplace_back(allocate(node_slices, {first_nodes.back()}, ScalarType::Long)));
  for (size_t graph = 0; graph < picks.size(); ++graph)
    std::fill(batch + first_nodes[graph], batch + first_nodes[graph + 1], graph);
  results.push_back(vector_tensor(node_slices, first_nodes));
  return results;
}

}  // namespace frontgi::ops
