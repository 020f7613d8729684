// The terms of a score, for one block of a head.

// Adds the edge's own part to the sum of its ends' rows.
template <class Block, class R>
FRONTGI_INLINE void add_edge_term(Block block, const Gate<R>& gate, int64_t slot,
                                  typename Block::Value (&input)[Block::kVectors]) {
  FRONTGI_ROLLED
  for (int32_t depth = 0; depth < gate.weight.rows; ++depth) {
    const auto attribute = splat<typename Block::Value>(gate.attributes[slot][depth]);
    const auto weight = block.read(gate.weight, depth);
    Block::each([&](int v) { input[v] = multiply_add(attribute, weight[v], input[v]); });
  }
}

// `value` times the leaky ReLU's derivative at `input`. With the input itself, that is its output.
template <class V, class R>
FRONTGI_INLINE V leaked(V value, V input, R slope) {
  return input > 0 ? value : value * slope;
}

template <class Block, class T>
FRONTGI_INLINE void gate_input(Block block, const EdgePairs<T>& job, int64_t row, Edge edge,
                               typename Block::Value (&input)[Block::kVectors]) {
  const auto target = block.read(job.at_target, row),
             source = block.read(job.at_source, edge.source);
  Block::each([&](int v) { input[v] = target[v] + source[v]; });
  add_edge_term(block, job.gate, edge.index, input);
}

template <bool Gated, class Block, class T>
FRONTGI_INLINE typename Block::Value add_score_terms(Block block, const EdgeScores<T>& job,
                                                     int64_t row, Edge edge,
                                                     typename Block::Value sum) {
  if constexpr (Gated) {
    typename Block::Value input[Block::kVectors];
    gate_input(block, job, row, edge, input);
    const auto attention = block.read(Matrix<const Real<T>>{job.attention}, 0);
    Block::each([&](int v) {
      sum = multiply_add(attention[v], leaked(input[v], input[v], job.gate.slope), sum);
    });
  } else {
    const auto target = block.read(job.at_target, row),
               source = block.read(job.at_source, edge.source);
    Block::each([&](int v) { sum = multiply_add(target[v], source[v], sum); });
  }
  return sum;
}

template <class Block, class T>
FRONTGI_INLINE void write_gates(Block block, const EdgeGates<T>& job, int64_t row, Edge edge,
                                int64_t head) {
  using V = typename Block::Value;
  V gates[Block::kVectors];
  gate_input(block, job, row, edge, gates);
  const V weight = splat<V>(job.weights[edge.index][head]);
  Block::each([&](int v) { gates[v] = leaked(weight, gates[v], job.gate.slope); });
  if (job.factors) {
    const auto factors = block.read(job.factors, row);
    Block::each([&](int v) { gates[v] *= factors[v]; });
  }
  block.write(job.out, edge.index - job.slots.begin, gates);
}
