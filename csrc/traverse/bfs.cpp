// Direction-optimising search. Top-down, the frontier marks its successors. Bottom-up, each
// unvisited node looks for a visited predecessor, and stops at the first.

#include "traverse/bfs.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <stdexcept>

#include "graph/validate.h"
#include "runtime/message.h"

namespace frontgi {
namespace {

uint64_t bit_of(uint64_t node) {
  return uint64_t{1} << node % 64;
}

class Search {
 public:
  explicit Search(const BreadthFirst& job)
      : job_(job),
        nodes_(job.successors.targets),
        words_(ceil_div(nodes_, 64)),
        queue_(nodes_ + 1),
        seen_(words_),
        next_seen_(job.predecessors.rowptr ? words_ : 0) {
    std::fill_n(seen_.data(), words_, 0);
    if (nodes_ % 64) seen_[words_ - 1] = ~(bit_of(nodes_) - 1);  // the padding is never looked for
    for (int64_t index = 0; index < job.start_count; ++index) {
      const int64_t node = job.starts.unchecked(index);
      if (node < 0 || node >= nodes_) {
        throw std::out_of_range(
            message("source has node ", node, ", but the graph has ", nodes_, " nodes"));
      }
      frontier_.end = offer(node, frontier_.end);
    }
    end_ = frontier_.end;
  }

  int64_t frontier() const { return frontier_.size(); }
  int64_t unvisited() const { return nodes_ - frontier_.end; }
  bool met_bad_index() const { return bad_index_; }

  // Records a part of the frontier at this depth, and counts the edges that leave it.
  int64_t settle(int64_t depth, int64_t task, int64_t tasks) {
    const Range part = frontier_.part(task, tasks);
    int64_t edges = 0;
    for (int64_t index = part.begin; index < part.end; ++index) {
      job_.hops[queue_[index]] = depth;
      edges += edges_of(job_.successors, queue_[index]).size();
    }
    return edges;
  }

  void top_down_alone() {
    int64_t end = frontier_.end;
    for_each_successor(frontier_, [&](uint64_t node) { end = offer(node, end); });
    end_.store(end, std::memory_order_relaxed);
  }

  void top_down(int64_t task, int64_t tasks) {
    Found found(*this);
    for_each_successor(frontier_.part(task, tasks), [&](uint64_t node) {
      const std::atomic_ref word(seen_[node / 64]);
      if (word.load(std::memory_order_relaxed) & bit_of(node)) return;
      if (!(word.fetch_or(bit_of(node), std::memory_order_relaxed) & bit_of(node))) found.add(node);
    });
  }

  // A visited predecessor of an unvisited node can only be in the frontier, so that needs no bitmap
  // of its own. Returns the edges checked.
  int64_t bottom_up(int64_t task, int64_t tasks) {
    const Csr graph = job_.predecessors;
    const uint64_t* const seen = seen_.data();
    const Range words = Range{0, words_}.part(task, tasks);
    Found found(*this);
    int64_t checked = 0;
    for (int64_t word = words.begin; word < words.end; ++word) {
      uint64_t now_seen = seen[word];
      for (uint64_t left = ~now_seen; left; left &= left - 1) {
        const int64_t node = 64 * word + std::countr_zero(left);
        const Range edges = edges_of(graph, node);
        for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
          const uint64_t other = neighbour(graph, edge, node);
          ++checked;
          if (!(seen[other / 64] & bit_of(other))) continue;
          now_seen |= bit_of(node);
          found.add(node);
          break;
        }
      }
      next_seen_[word] = now_seen;
    }
    return checked;
  }

  void advance(bool after_bottom_up) {
    if (after_bottom_up) std::swap(seen_, next_seen_);
    frontier_ = {frontier_.end, end_.load(std::memory_order_relaxed)};
  }

 private:
  // One task's discoveries, which join the queue in batches.
  class Found {
   public:
    explicit Found(Search& search) : search_(search) {}
    ~Found() { flush(); }

    void add(int32_t node) {
      nodes_[count_++] = node;
      if (count_ == std::ssize(nodes_)) flush();
    }

   private:
    void flush() {
      std::copy_n(nodes_, count_, search_.queue_.data() + search_.end_.fetch_add(count_));
      count_ = 0;
    }

    Search& search_;
    int32_t nodes_[512];
    int64_t count_ = 0;
  };

  // Appends the node at `end` if it is new, without a branch to mispredict. Returns the new end.
  int64_t offer(uint64_t node, int64_t end) {
    const uint64_t word = seen_[node / 64];
    seen_[node / 64] = word | bit_of(node);
    queue_[end] = node;
    return end + !(word & bit_of(node));
  }

  template <class Visit>
  void for_each_successor(Range part, const Visit& visit) {
    constexpr int64_t kAhead = 8;
    const Csr graph = job_.successors;
    for (int64_t index = part.begin; index < part.end; ++index) {
      const Range later = edges_of(graph, queue_[std::min(index + kAhead, part.end - 1)]);
      __builtin_prefetch(graph.col.words + later.begin * graph.col.step);
      const int64_t node = queue_[index];
      const Range edges = edges_of(graph, node);
      for (int64_t edge = edges.begin; edge < edges.end; ++edge)
        visit(neighbour(graph, edge, node));
    }
  }

  // These two note a bad index, and give something harmless in its place.

  Range edges_of(const Csr& graph, int64_t node) {
    const Range edges{graph.rowptr.unchecked(node), graph.rowptr.unchecked(node + 1)};
    if (0 <= edges.begin && edges.begin <= edges.end && edges.end <= graph.edges) [[likely]]
      return edges;
    bad_index_.store(true, std::memory_order_relaxed);
    return {};
  }

  uint64_t neighbour(const Csr& graph, int64_t edge, int64_t node) {
    const uint64_t other = graph.col.unchecked(edge);
    if (other < static_cast<uint64_t>(graph.sources)) [[likely]]
      return other;
    bad_index_.store(true, std::memory_order_relaxed);
    return node;
  }

  const BreadthFirst job_;
  const int64_t nodes_, words_;
  const Buffer<int32_t> queue_;  // every node found, level after level
  Buffer<uint64_t> seen_, next_seen_;
  Range frontier_;
  std::atomic<bool> bad_index_ = false;
  alignas(kCacheLine) std::atomic<int64_t> end_;
};

// A node checks predecessors until one is in the frontier, or it has none left.
double expected_checks(double unvisited, double unvisited_edges, double frontier_edges) {
  const double until_found = unvisited * (1 + unvisited_edges / std::max(frontier_edges, 1.0));
  return until_found * unvisited_edges / std::max(until_found + unvisited_edges, 1.0);
}

}  // namespace

BreadthFirstReport bfs(const Cpu& cpu, const BreadthFirst& job, const Machine& machine,
                       const Terms& prices) {
  const int64_t nodes = job.successors.targets;
  Search search(job);
  BreadthFirstReport report{.work = {.traversal_call = 1}};

  const auto threads_of = [&](const Terms& work) {
    return threads_for(nanoseconds(work, prices), machine.threads, prices);
  };
  const auto count = [&](const Terms& work, int threads) {
    report.work += shared_among(work, threads, task_count(threads), 4);
    report.threads = std::max(report.threads, threads);
  };
  // The sum of step(task, tasks). A level is too short to be worth pinning for.
  const auto run = [&](int threads, const auto& step) -> int64_t {
    if (threads == 1) return step(0, 1);
    Team team = cpu.seated(cpu.threads, 0);
    std::atomic<int64_t> total = 0;
    team.share(team.task_count(), [&](int64_t task) { total += step(task, team.task_count()); });
    return total;
  };
  const auto run_counted = [&](const Terms& work, const auto& step) {
    const int threads = threads_of(work);
    count(work, threads);
    return run(threads, step);
  };

  run_counted({.stored_line = 1.0 * nodes * sizeof(int64_t) / kCacheLine},
              [&](int64_t task, int64_t tasks) {
                const Range part = Range{0, nodes}.part(task, tasks);
                std::fill(job.hops + part.begin, job.hops + part.end, -1);
                return 0;
              });

  double unvisited_edges = job.successors.edges;
  for (int64_t depth = 0; search.frontier() > 0; ++depth, ++report.levels) {
    const double frontier = search.frontier(), unvisited = search.unvisited();
    const double frontier_edges =
        run_counted({.found_node = frontier},
                    [&](int64_t task, int64_t tasks) { return search.settle(depth, task, tasks); });
    if (depth == job.max_depth || unvisited == 0) break;
    unvisited_edges = std::max(unvisited_edges - frontier_edges, 0.0);

    const Terms down{.frontier_node = frontier, .frontier_edge = frontier_edges};
    Terms up{.scanned_node = 1.0 * nodes,
             .unvisited_node = unvisited,
             .checked_edge = expected_checks(unvisited, unvisited_edges, frontier_edges)};
    // Marks made by several threads are atomic, and their lines pass from core to core.
    constexpr int kContention = 2;
    const int down_threads =
        machine.threads > kContention ? threads_of(down * (1.0 / kContention)) : 1;
    const Terms shared_down = down * (down_threads > 1 ? kContention : 1);
    const int up_threads = threads_of(up);
    const bool goes_up =
        job.predecessors.rowptr &&
        nanoseconds(up, prices) / up_threads < nanoseconds(shared_down, prices) / down_threads;

    if (goes_up) {
      up.checked_edge = run(
          up_threads, [&](int64_t task, int64_t tasks) { return search.bottom_up(task, tasks); });
      count(up, up_threads);
      ++report.bottom_up_levels;
    } else {
      run(down_threads, [&](int64_t task, int64_t tasks) {
        tasks == 1 ? search.top_down_alone() : search.top_down(task, tasks);
        return 0;
      });
      count(shared_down, down_threads);
    }
    search.advance(goes_up);
  }

  if (search.met_bad_index()) {
    validate(cpu, job.successors);
    validate(cpu, job.predecessors);
  }
  return report;
}

}  // namespace frontgi
