// Runs an edge program over a tile of rows, one register block of columns at a time.

#include "walk/block_simd.h"

// How many edges ahead a row is requested. About 80 lines in flight saturate both L3 and memory on
// Zen 3, and the cores that have AVX-512 keep track of more than twice as many.
constexpr int64_t prefetch_distance(int64_t row_bytes) {
  constexpr int64_t kLines = kVectorBytes == 64 ? 192 : 80;
  return std::clamp<int64_t>(kLines * kCacheLine / std::max<int64_t>(row_bytes, 1), 10,
                             kLines * 3 / 10);
}

// Written over pointers, so that the whole loop fits x86's sixteen integer registers.
template <int64_t Distance, class Program, class Job>
FRONTGI_INLINE void offer_edges(const Program& program, typename Program::State& state,
                                const Job& job, Row row, int64_t prefetch_end) {
  const int64_t step = job.graph.col.step, skipped = row.index < job.loops() ? row.index : -1;
  const int32_t* col = job.graph.col.words + row.edges.begin * step;
  const int32_t* const col_end = job.graph.col.words + row.edges.end * step;

  // Staggered, and across row ends: indices twice as far ahead as the rows that they name.
  const int64_t lead = row.edges.end + 2 * Distance < prefetch_end ? Distance : 0;
  const int64_t ahead = lead * step;
  __builtin_prefetch(col_end + 2 * ahead);
  for (int64_t index = row.edges.begin; col != col_end; col += step, ++index) {
    const Edge edge{*col, index};
    program.request(Edge{col[ahead], index + lead});
    if (edge.source != skipped) [[likely]] {
      program.offer(state, program.fetch(edge));
    } else {
      program.skip(edge);
    }
  }
}

// A function for each shape of block, so that each has all the registers to itself. The arguments
// are copied, so that the compiler knows that no store can change them.
template <class Program, class T, class Block, class Job, class Out>
[[gnu::flatten, gnu::noinline]] void walk_block(const Job& given_job, const RowTask& given_task,
                                                const Sink<Out>& given_out, Block block) {
  using State = typename Program::State;
  constexpr int64_t kColumns = Block::kVectors * Block::kLanes;
  static_assert(sizeof(State) <= std::max<int64_t>(kColumns, 2) * HubStates::kColumnBytes);
  const Job job = given_job;
  const RowTask task = given_task;
  const Sink<Out> out = given_out;
  const Program program(job, block);
  const bool is_chunk = task.is_chunk();

  Row row{task.rows.begin,
          is_chunk ? (*task.hubs.chunks)[task.chunk].edges : job.graph.edges_of(task.rows.begin)};
  for (;; row.edges = {row.edges.end, job.graph.rowptr[row.index + 1]}) {
    State state = program.begin(row.index);
    if (row.edges.size() <= kHubEdges) [[likely]] {
      offer_edges<prefetch_distance(kColumns * sizeof(T))>(program, state, job, row,
                                                           task.prefetch_end);
    } else {
      const int64_t first = task.hubs.first_chunk_of(row.index);
      for (int64_t chunk = 0; chunk < ceil_div(row.edges.size(), kHubEdges); ++chunk) {
        State later;
        std::memcpy(&later, task.hubs.state(first + chunk, block.columns.first), sizeof later);
        program.merge(state, later);
      }
    }
    if (is_chunk) [[unlikely]] {
      // Copied as a whole, the state would be kept in memory for every row.
      State left = program.begin(row.index);
      program.merge(left, state);
      std::memcpy(task.hubs.state(task.chunk, block.columns.first), &left, sizeof left);
      return;
    }
    if (row.index < job.loops())
      program.offer(state, program.fetch(Loop{{row.index, job.graph.edges + row.index}}));
    program.finish(state, row, out, row.index - task.rows.begin);
    if (++row.index == task.rows.end) return;
  }
}

// Runs Program<Block, T, Options...> on blocks of at most `Vectors`.
template <template <class...> class Program, int Vectors, class T, class... Options, class Job,
          class Out>
void walk_rows(const Job& job, const RowTask& task, Sink<Out> out) {
  for_each_column_block<Real<T>, Vectors>(job.width(), [&]<class Columns>(Columns columns) {
    using Block = RegisterBlock<Real<T>, Columns::kLanes, Columns::kVectors>;
    walk_block<Program<Block, T, Options...>, T>(job, task, out, Block{columns});
  });
}

// visit(row, edge) for a run of edges, whichever rows they belong to. It is for work that sums
// along a row's columns and not along its edges, and so needs no care for hubs.
template <class T, class Visit>
FRONTGI_INLINE void for_each_edge(const Csr& graph, Range edges, Matrix<const T> gathered,
                                  const Visit& visit) {
  const int64_t distance = prefetch_distance(gathered.width * sizeof(T));
  // The hardware prefetcher takes over within a row that is longer still.
  const int64_t prefetched = std::min<int64_t>(gathered.width, 32 * kCacheLine / sizeof(T));
  for (int64_t edge = edges.begin, row = graph.row_of(edge); edge < edges.end; ++row) {
    const int64_t end = std::min<int64_t>(graph.rowptr[row + 1], edges.end);
    for (; edge < end; ++edge) {
      const T* const ahead = gathered[graph.col[std::min(edge + distance, graph.edges - 1)]];
      for (int64_t column = 0; column < prefetched; column += kCacheLine / sizeof(T))
        __builtin_prefetch(ahead + column);
      visit(row, Edge{graph.col[edge], edge});
    }
  }
}
