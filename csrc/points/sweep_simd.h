// One centre's visit to a Sweep.

// Rounding is monotonic, so this is at most the computed distance to any point in the box.
template <class R>
FRONTGI_INLINE R distance_to_box(const TreeView<R>& tree, int64_t node, const R* centre) {
  const R* const box = tree.boxes[node];
  R sum = 0;
  for (int64_t side = 0; side < tree.boxes.width; side += 2) {
    const R value = centre[tree.axes[side / 2]];
    const R gap = std::min(std::max(value, box[side]), box[side + 1]) - value;
    sum += gap * gap;
  }
  return sum;
}

// With `Claims`, an affected point gets `row` for its owner and leaves. Otherwise its radius
// shrinks.
template <bool Claims, class R>
FRONTGI_INLINE void sweep_bin(const Sweep<R>& sweep, int64_t leaf, const R* centre, int64_t row,
                              int64_t* owner) {
  using V = Vector<R>;
  constexpr int kWidth = kLanes<R>, kParts = kBin / kWidth;
  const TreeView<R>& tree = sweep.tree;
  const int64_t begin = tree.nodes[leaf].begin, size = tree.nodes[leaf].end - begin;
  const R* coordinates = tree.bins + begin * tree.dimensions;
  V radii[kParts] = {};
  for (int64_t axis = 0; axis < tree.dimensions; ++axis, coordinates += size) {
    FRONTGI_UNROLL
    for (int part = 0; part < kParts; ++part) {
      const V offset = load_raw<kWidth>(coordinates + part * kWidth) - centre[axis];
      radii[part] += offset * offset;
    }
  }

  uint32_t affected = 0, at_peak = 0;
  V most = splat<V>(R(-1));
  FRONTGI_UNROLL
  for (int part = 0; part < kParts; ++part) {
    R* const stored = sweep.radii[leaf] + part * kWidth;
    const V old = load_raw<kWidth>(stored);
    if constexpr (Claims) affected |= lane_bits(radii[part] < old) << part * kWidth;
    radii[part] = radii[part] < old ? (Claims ? splat<V>(R(-1)) : radii[part]) : old;
    store_raw<kWidth>(stored, radii[part]);
    most = radii[part] > most ? radii[part] : most;
  }
  typename Sweep<R>::Peak peak{-least_lane<kWidth, R>(-most), INT32_MAX};
  if constexpr (Claims) {
    for (; affected; affected &= affected - 1)
      owner[tree.order[begin + std::countr_zero(affected)]] = row;
  } else {
    FRONTGI_UNROLL
    for (int part = 0; part < kParts; ++part)
      at_peak |= lane_bits(radii[part] == peak.value) << part * kWidth;
    for (; at_peak; at_peak &= at_peak - 1)
      peak.row = std::min(peak.row, tree.order[begin + std::countr_zero(at_peak)]);
  }
  sweep.peaks[leaf] = peak;
}

template <bool Claims, class R>
void sweep_node(const Sweep<R>& sweep, int64_t node, const R* centre, int64_t row, int64_t* owner) {
  const int64_t left = node + 1, right = sweep.tree.nodes[node].right;
  if (right == 0) return sweep_bin<Claims>(sweep, node, centre, row, owner);
  const auto &first = sweep.peaks[left], &second = sweep.peaks[right];
  const bool affects_left = distance_to_box(sweep.tree, left, centre) < first.value,
             affects_right = distance_to_box(sweep.tree, right, centre) < second.value;
  if (affects_left) sweep_node<Claims>(sweep, left, centre, row, owner);
  if (affects_right) sweep_node<Claims>(sweep, right, centre, row, owner);
  const bool second_wins =
      (second.value > first.value) | ((second.value == first.value) & (second.row < first.row));
  sweep.peaks[node] = sweep.peaks[second_wins ? right : left];
}

template <class R>
void approach(const Sweep<R>& sweep, int64_t root, const R* centre) {
  sweep_node<false>(sweep, root, centre, 0, nullptr);
}

template <class R>
void claim(const Sweep<R>& sweep, int64_t root, const R* centre, int64_t row, int64_t* owner) {
  sweep_node<true>(sweep, root, centre, row, owner);
}
