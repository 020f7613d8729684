// The GPU's loop over edges. A *group* is the lanes that hold the neighbouring blocks of a row. It
// streams from one position to another with several gathers in flight, whichever rows they belong
// to, and never waits for another group.
#pragma once

#include "cuda/graph/tasks.h"
#include "cuda/walk/block.h"

namespace frontgi::gpu {

// A program on blocks of `Columns`.
template <template <class...> class Template, int Columns, class T, class... Options>
struct Walked {
  static constexpr int kColumns = Columns, kPacketBytes = Columns * sizeof(T);
  static constexpr bool kIsDouble = std::is_same_v<T, double>;
  using Block = std::conditional_t<Columns == kSpreadColumns, SpreadBlock<Real<T>>,
                                   PacketBlock<Real<T>, Columns>>;
  using Program = Template<Block, T, Options...>;
  using Job = typename Program::Job;
  using State = typename Program::State;

  // How many leading rows get a loop of their own. A program may rule that out when it is compiled.
  FRONTGI_INLINE static uint32_t loops(const Job& job) {
    if constexpr (requires { Program::kHasLoops; }) {
      if (!Program::kHasLoops) return 0;
    }
    return job.loops();
  }
};

// The edges whose rows one thread has requested before it uses the first.
template <class W>
inline constexpr int kEdgesInFlight = 4;

template <class W>
class Stream {
 public:
  using State = typename W::State;

  FRONTGI_INLINE Stream(const typename W::Job& job, const Tasks& tasks, int32_t block)
      : program(job, W::Block::number(block, job.width())), job_(job), tasks_(tasks) {}

  // Calls end_row(state, row, edges) for each row that ends before `to`, and returns the state of
  // the one that does not. It checks the indices that it reads.
  template <class EndRow>
  FRONTGI_INLINE State run(Position from, Position to, const EndRow& end_row) const {
    const auto end_of = [&](uint32_t row) { return tasks_.rowptr[lesser(row + 1, tasks_.rows)]; };
    uint32_t row = from.row, begin = tasks_.rowptr[row], end = end_of(row),
             next_end = end_of(row + 1);
    State state = program.begin(lesser(row, tasks_.rows - 1));
    const auto next_row = [&] {
      require_rowptr((begin <= end) & (end <= to.edge) & (row < to.row));
      end_row(state, row, EdgeRange{begin, end});
      begin = end, end = next_end, next_end = end_of(++row + 1);
      state = program.begin(lesser(row, tasks_.rows - 1));
    };

    if (from.edge < to.edge) {
      // No branch stands between the loads of a batch, so all are issued before any is awaited,
      // and the next batch's sources with them. A short batch fetches its last edge again.
      const uint32_t last = to.edge - 1;
      Batch upcoming = read_batch(from.edge, last);
      FRONTGI_ROLLED
      for (uint32_t first = from.edge; first <= last; first += kBatch) {
        const Batch batch = checked(upcoming);
        const auto edge = [&](int next) {
          return Edge{batch.source[next], lesser(first + next, last)};
        };
        decltype(program.fetch(Edge{})) fetched[kBatch];
        FRONTGI_UNROLL
        for (int next = 0; next < kBatch; ++next) fetched[next] = program.fetch(edge(next));
        upcoming = read_batch(first + kBatch, last);
        FRONTGI_UNROLL
        for (int next = 0; next < kBatch; ++next) {
          if (first + next > last) break;
          FRONTGI_ROLLED
          while (first + next == end) next_row();
          if (batch.source[next] == row && row < W::loops(job_)) {
            program.skip(Edge{row, first + next});
          } else {
            program.offer(state, fetched[next]);
          }
        }
      }
    }
    FRONTGI_ROLLED
    while (row != to.row) next_row();
    return state;
  }

  // Offers the row its own loop, and writes it as row `at` of the sink.
  template <class Out>
  FRONTGI_INLINE void finish(State& state, uint32_t row, EdgeRange edges, const Sink<Out>& out,
                             uint32_t at) const {
    if (row < W::loops(job_)) program.offer(state, program.fetch(Loop{{row, tasks_.edges + row}}));
    program.finish(state, Row{row, {edges.begin, edges.end}}, out, at);
  }

  const typename W::Program program;

 private:
  static constexpr int kBatch = kEdgesInFlight<W>;

  struct Batch {
    uint32_t source[kBatch];
  };

  FRONTGI_INLINE Batch read_batch(uint32_t first, uint32_t last) const {
    Batch batch;
    FRONTGI_UNROLL
    for (int next = 0; next < kBatch; ++next)
      batch.source[next] = tasks_.col[lesser(first + next, last)];
    return batch;
  }

  FRONTGI_INLINE Batch checked(const Batch& batch) const {
    uint32_t highest = 0;
    FRONTGI_UNROLL
    for (const uint32_t source : batch.source) highest = greater(highest, source);
    require_sources(highest < tasks_.sources);
    return batch;
  }

  const typename W::Job& job_;
  const Tasks& tasks_;
};

}  // namespace frontgi::gpu
