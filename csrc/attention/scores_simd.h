// The work on each slot that runs along a head's channels.

// visit(row, edge) for a run of slots. An added loop is an Edge from its row.
template <class T, class Visit>
FRONTGI_INLINE void for_each_slot(const EdgePairs<T>& job, Range slots, const Visit& visit) {
  const int64_t edges = job.graph.edges;
  for_each_edge(job.graph, {slots.begin, std::min(slots.end, edges)}, job.at_source, visit);
  for (int64_t slot = std::max(slots.begin, edges); slot < slots.end; ++slot)
    visit(slot - edges, Edge{slot - edges, slot});
}

template <class T>
FRONTGI_INLINE bool is_replaced_loop(const EdgePairs<T>& job, int64_t row, Edge edge) {
  return edge.source == row && row < job.loops() && edge.index < job.graph.edges;
}

// visit(lanes) with the longest vector that a head fills. A head's last vector is moved back to end
// with it.
template <class R, int Lanes = kLanes<R>, class Visit>
FRONTGI_INLINE void with_lanes_for(int64_t channels, const Visit& visit) {
  if constexpr (Lanes > 1) {
    if (channels < Lanes) return with_lanes_for<R, Lanes / 2>(channels, visit);
  }
  visit(RegisterBlock<R, Lanes, 1>());
}

// sum_lanes of each, with the same bits and a third of the shuffles.
template <int Lanes, class R>
FRONTGI_INLINE Vector<R, 4> sum_lanes_of_four(Vector<R, Lanes> (&values)[4]) {
  if constexpr (Lanes == 4) {
    transpose(values);
    return (values[0] + values[2]) + (values[1] + values[3]);
  } else {
    Vector<R, Lanes / 2> halves[2], folded[4];
    FRONTGI_UNROLL
    for (int at = 0; at < 4; ++at) {
      std::memcpy(halves, &values[at], sizeof halves);
      folded[at] = halves[0] + halves[1];
    }
    return sum_lanes_of_four<Lanes / 2, R>(folded);
  }
}

template <class Block, bool Gated, class T>
[[gnu::flatten, gnu::noinline]] void score_slots(const EdgeScores<T>& given, Range slots) {
  using R = Real<T>;
  using V = typename Block::Value;
  constexpr int kStep = Block::kLanes;
  const EdgeScores<T> job = given;
  const int64_t channels = job.channels(), last = channels - kStep;
  const auto is_new =
      lane_numbers<Integer<R>, kStep>() >= Integer<R>(round_up(channels, kStep) - channels);
  for_each_slot(job, slots, [&](int64_t row, Edge edge) {
    R* const out = job.out[edge.index];
    if (is_replaced_loop(job, row, edge)) [[unlikely]]
      return void(std::fill_n(out, job.heads, 0));
    const auto add_terms = [&]<int Heads>(int64_t head, V(&sums)[Heads]) {
      const auto with_terms = [&](int at, int64_t channel) {
        const Block block{{(head + at) * channels + channel, 0}};
        return add_score_terms<Gated>(block, job, row, edge, sums[at]);
      };
      for (int64_t channel = 0; channel < last; channel += kStep) {
        FRONTGI_UNROLL
        for (int at = 0; at < Heads; ++at) sums[at] = with_terms(at, channel);
      }
      FRONTGI_UNROLL
      for (int at = 0; at < Heads; ++at) sums[at] = is_new ? with_terms(at, last) : sums[at];
    };
    int64_t head = 0;
    if constexpr (kStep >= 4) {
      for (; head + 4 <= job.heads; head += 4) {
        V sums[4] = {};
        add_terms(head, sums);
        store_raw<4>(out + head, sum_lanes_of_four<kStep, R>(sums));
      }
    }
    for (; head < job.heads; ++head) {
      V sums[1] = {};
      add_terms(head, sums);
      out[head] = sum_lanes<kStep, R>(sums[0]);
    }
  });
}

template <class T>
void edge_scores(const EdgeScores<T>& job, Range slots) {
  with_lanes_for<Real<T>>(job.channels(), [&]<class Block>(Block) {
    job.attention ? score_slots<Block, true>(job, slots) : score_slots<Block, false>(job, slots);
  });
}

template <class T>
[[gnu::flatten]] void edge_gates(const EdgeGates<T>& given, Range slots) {
  const EdgeGates<T> job = given;
  const int64_t channels = job.channels();
  with_lanes_for<Real<T>>(channels, [&]<class Block>(Block) {
    for_each_slot(job, slots, [&](int64_t row, Edge edge) {
      if (is_replaced_loop(job, row, edge))
        return void(std::fill_n(job.out[edge.index - job.slots.begin], job.out.width, 0));
      for (int64_t head = 0; head < job.heads; ++head) {
        for (int64_t channel = 0; channel < channels; channel += Block::kLanes) {
          const int64_t column = head * channels + std::min(channel, channels - Block::kLanes);
          write_gates(Block{{column, 0}}, job, row, edge, head);
        }
      }
    });
  });
}
