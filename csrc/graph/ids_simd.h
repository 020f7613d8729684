// Passes over a graph's ids. Every layer call makes them, so they run at the cache's speed.

// An id outside [0, limit) sets the sign bit of itself or of its distance below the limit.
template <class Id>
bool all_below(const Id* ids, Range range, Id limit) {
  Id signs = 0;
  for (int64_t index = range.begin; index < range.end; ++index)
    signs |= ids[index] | (limit - 1 - ids[index]);
  return signs >> (8 * sizeof signs - 1) == 0;
}

inline bool ids_below(Ids ids, Range range, int64_t limit) {
  return ids.step == 1
             ? all_below<uint32_t>(reinterpret_cast<const uint32_t*>(ids.words), range, limit)
             : all_below<uint64_t>(reinterpret_cast<const uint64_t*>(ids.words), range, limit);
}

// Most rows fit one vector, which reads past them and so has no exit to mispredict.
template <class Id>
void count_loops_in(const Id* col, const Csr graph, Range rows, int32_t* loops) {
  constexpr int kStep = kLanes<Id>;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const auto [begin, end] = graph.edges_of(row);
    int32_t count = 0;
    if (end + kStep <= graph.edges) [[likely]] {
      const auto matches = [&](int64_t edge) {
        return lane_bits(load_raw<kStep>(col + edge) == static_cast<Id>(row));
      };
      int64_t edge = begin;
      for (; edge + kStep < end; edge += kStep) count += __builtin_popcount(matches(edge));
      count += __builtin_popcount(matches(edge) & lanes_within<kStep>(end - edge));
    } else {
      for (int64_t edge = begin; edge < end; ++edge) count += col[edge] == row;
    }
    *loops++ = count;
  }
}

inline void count_loops(const Csr& graph, Range rows, int32_t* loops) {
  if (graph.col.step == 1) return count_loops_in(graph.col.words, graph, rows, loops);
  count_loops_in(reinterpret_cast<const int64_t*>(graph.col.words), graph, rows, loops);
}

constexpr IdKernels kIdKernels{ids_below, count_loops};
