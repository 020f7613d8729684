// The state of a breadth-first search, and the three ways to take it one level further.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "traverse/bfs.h"

namespace frontgi {

class Frontier {
 public:
  // Threads beyond this many share their marks, which bounds them by the size of the result.
  static constexpr int kMostMarkers = 8;

  // The starts must be nodes, and the hops all -1.
  explicit Frontier(const BreadthFirst& job)
      : job_(job),
        nodes_(job.successors.targets),
        words_(ceil_div(nodes_, 64)),
        queue_(nodes_ + 1),
        seen_(words_),
        next_seen_(words_) {
    std::fill_n(seen_.data(), words_, 0);
    if (nodes_ % 64) seen_[words_ - 1] = ~(bit_of(nodes_) - 1);  // the padding is never looked for
    int64_t end = 0;
    for (int64_t index = 0; index < job.start_count; ++index) end = offer(job.starts[index], end);
    settle(end);
  }

  int64_t size() const { return level_.size(); }
  int64_t edges() const { return edges_; }  // that leave it
  int64_t depth() const { return depth_; }
  int64_t unvisited() const { return nodes_ - level_.end; }
  int64_t bytes() const { return sizeof(int32_t) * nodes_ + (16 + 64 * markers_) * words_; }
  bool met_bad_index() const { return bad_index_; }

  // Top-down on one thread. It touches nothing but the frontier's edges.
  void extend() {
    int64_t end = level_.end;
    for_each_successor(level_, [&](uint64_t node) { end = offer(node, end); });
    settle(end);
  }

  // Top-down for a large frontier. Successors are marked blindly, with no test and no atomic
  // exchange. A scan then finds the new ones in ascending order, which the next level reads faster.
  void mark(Team& team) {
    const int markers = std::min(team.size(), kMostMarkers);
    if (markers > markers_) {
      marks_ = Buffer<uint8_t>(markers * 64 * words_);
      std::fill_n(marks_.data(), markers * 64 * words_, 0);
      markers_ = markers;
    }
    scan(
        team,
        [&](Worker& worker) {
          uint8_t* const marks = marks_.data() + worker.id() % markers * 64 * words_;
          worker.share(team.task_count(), [&](int64_t task) {
            for_each_successor(level_.part(task, team.task_count()), [marks](uint64_t node) {
              std::atomic_ref(marks[node]).store(1, std::memory_order_relaxed);
            });
          });
        },
        // Old marks are all on visited nodes, so they are never cleared.
        [&](int64_t word, int64_t&) { return marks_of(word) & ~seen_[word]; });
  }

  // Bottom-up: each unvisited node stops at its first visited predecessor, which can only be in the
  // frontier. Returns the edges checked.
  int64_t pull(Team& team) {
    const Csr graph = job_.predecessors;
    const uint64_t* const seen = seen_.data();
    return scan(
        team, [](Worker&) {},
        [&](int64_t word, int64_t& checked) {
          uint64_t found = 0;
          for (uint64_t left = ~seen[word]; left; left &= left - 1) {
            const int64_t node = 64 * word + std::countr_zero(left);
            const Range edges = edges_of(graph, node);
            for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
              const uint64_t other = neighbour(graph, edge, node);
              ++checked;
              if (!(seen[other / 64] & bit_of(other))) continue;
              found |= bit_of(node);
              break;
            }
          }
          return found;
        });
  }

 private:
  static uint64_t bit_of(uint64_t node) { return uint64_t{1} << node % 64; }

  // Appends the node at `end` if it is new, without a branch to mispredict. Returns the new end.
  int64_t offer(uint64_t node, int64_t end) {
    const uint64_t word = seen_[node / 64];
    seen_[node / 64] = word | bit_of(node);
    queue_[end] = node;
    return end + !(word & bit_of(node));
  }

  // Gives the nodes at these places in the queue the next depth, and counts the edges that leave.
  int64_t record(Range places) {
    const Csr graph = job_.successors;
    int64_t edges = 0;
    for (int64_t place = places.begin; place < places.end; ++place) {
      job_.hops[queue_[place]] = depth_ + 1;
      edges += edges_of(graph, queue_[place]).size();
    }
    return edges;
  }

  void advance(int64_t end, int64_t edges) {
    level_ = {level_.end, end};
    edges_ = edges;
    ++depth_;
  }

  void settle(int64_t end) { advance(end, record({level_.end, end})); }

  // Makes a level of the nodes whose bits find(word, count) gives. Returns the sum of the counts.
  template <class Prepare, class Find>
  int64_t scan(Team& team, const Prepare& prepare, const Find& find) {
    std::atomic<int64_t> end = level_.end, edges = 0, total = 0;
    team.run([&](Worker& worker) {
      prepare(worker);
      worker.share(team.task_count(), [&](int64_t task) {
        const Range words = Range{0, words_}.part(task, team.task_count());
        int64_t count = 0, found = 0;
        for (int64_t word = words.begin; word < words.end; ++word) {
          const uint64_t fresh = ~seen_[word] ? find(word, count) : 0;
          next_seen_[word] = seen_[word] | fresh;
          found += fresh ? std::popcount(fresh) : 0;
        }
        const int64_t first = end.fetch_add(found);
        for (int64_t word = words.begin, place = first; place < first + found; ++word) {
          for (uint64_t fresh = next_seen_[word] ^ seen_[word]; fresh; fresh &= fresh - 1)
            queue_[place++] = 64 * word + std::countr_zero(fresh);
        }
        edges += record({first, first + found});
        total += count;
      });
    });
    std::swap(seen_, next_seen_);
    advance(end, edges);
    return total;
  }

  uint64_t marks_of(int64_t word) const {
    uint64_t eights[8] = {}, own[8], bits = 0;
    for (int marker = 0; marker < markers_; ++marker) {
      std::memcpy(own, marks_.data() + 64 * (marker * words_ + word), sizeof own);
      for (int part = 0; part < 8; ++part) eights[part] |= own[part];
    }
    // The product gathers the low bit of each byte in the top byte.
    for (int part = 0; part < 8; ++part)
      bits |= eights[part] * 0x0102040810204080 >> 56 << 8 * part;
    return bits;
  }

  template <class Visit>
  void for_each_successor(Range places, const Visit& visit) {
    constexpr int64_t kAhead = 8;
    const Csr graph = job_.successors;
    const int32_t* const queue = queue_.data();
    for (int64_t place = places.begin; place < places.end; ++place) {
      const Range later = edges_of(graph, queue[std::min(place + kAhead, places.end - 1)]);
      __builtin_prefetch(graph.col.words + later.begin * graph.col.step);
      const int64_t node = queue[place];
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
  Buffer<uint8_t> marks_;
  int markers_ = 0;
  Range level_;
  int64_t depth_ = -1, edges_ = 0;
  std::atomic<bool> bad_index_ = false;
};

}  // namespace frontgi
