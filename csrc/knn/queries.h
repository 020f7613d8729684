// The queries of a search, cut into runs that one kernel call serves.
#pragma once

#include <utility>

#include "knn/answers.h"
#include "knn/grouped_points.h"

namespace frontgi {

struct QueryRun {
  Range positions;
  int64_t group;  // of the points searched; -1 if the queries' group has none
};

template <class R>
class Queries {
 public:
  Queries(const Cpu& cpu, const GroupedPoints<R>& queries, const GroupedPoints<R>& points,
          const bool* mask, const Answers<R>& answers)
      : set(queries),
        answers(answers),
        cpu_(cpu),
        points_(points),
        mask_(mask),
        answered_(queries.rows.rows) {
    std::fill_n(answered(), queries.rows.rows, false);
  }

  const GroupedPoints<R>& set;
  const Answers<R> answers;

  bool* answered() const { return answered_.data(); }
  bool all_answered() const {
    return std::all_of(answered(), answered() + set.rows.rows, std::identity());
  }

  std::vector<QueryRun> runs(int64_t length) const {
    std::vector<QueryRun> runs;
    for (const Group& group : set.groups) {
      const int64_t searched = points_.find(group.id);
      for (int64_t piece = 0; piece * length < group.positions.size(); ++piece)
        runs.push_back({group.positions.piece(piece, length), searched});
    }
    return runs;
  }

  // Lists the rows of a run that need a search, and answers those that have nothing to find.
  int open_rows(const QueryRun& run, int32_t* rows, SearchReport& report) const {
    int count = 0;
    for (int64_t position = run.positions.begin; position < run.positions.end; ++position) {
      const int32_t row = set.order[position];
      if (answered_[row]) continue;
      if (run.group >= 0 && (!mask_ || mask_[row])) {
        rows[count++] = row;
      } else {
        write_row<R>(answers, row, nullptr, nullptr, 0, report);
        answered_[row] = true;
      }
    }
    return count;
  }

  // Runs search(worker, run, report) for each run, and adds the reports to `total`.
  template <class SearchRun>
  void share(Team& team, const std::vector<QueryRun>& runs, SearchReport& total,
             const SearchRun& search) const {
    struct alignas(kCacheLine) OwnReport : SearchReport {};
    std::vector<OwnReport> reports(team.size());
    std::atomic<bool> given_up = gives_up(total);
    const auto search_run = [&](Worker& worker, int64_t run) {
      if (given_up.load(std::memory_order_relaxed)) return;
      search(worker, runs[run], reports[worker.id()]);
      if (gives_up(reports[worker.id()])) given_up.store(true, std::memory_order_relaxed);
    };
    cpu_.slice.share(team, std::ssize(runs), 16 * team.task_count(), search_run, [&] {
      for (OwnReport& report : reports) total.add(std::exchange(report, {}));
      if (answers.ball.keep == Keep::kCount) require_room(total.edges);
    });
  }

  bool gives_up(const SearchReport& report) const {
    return answers.gives_up_when_full && report.full_rows > 0;
  }

 private:
  // A count ends as soon as the edges found so far could not be listed.
  static void require_room(int64_t edges) {
    const Buffer<int64_t> untouched(2 * std::min(edges, kMaxCount));
    require_countable(edges);
  }

  const Cpu& cpu_;
  const GroupedPoints<R>& points_;
  const bool* const mask_;
  const Buffer<bool> answered_;
};

// Room for each worker's candidate lists.
template <class R>
class ListMemory {
 public:
  ListMemory(const Team& team, int64_t lists, int64_t size)
      : distances_(team, (lists + 1) * candidate_capacity(size)),
        ids_(team, (lists + 1) * candidate_capacity(size)) {}

  CandidateMemory<R> of(const Worker& worker) const {
    return {distances_.of(worker), ids_.of(worker)};
  }

 private:
  PerWorker<R> distances_;
  PerWorker<int32_t> ids_;
};

}  // namespace frontgi
