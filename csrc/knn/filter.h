// Answers what it can of a brute-force search with the GEMM filter.
#pragma once

#include "knn/answers.h"
#include "knn/findable.h"
#include "knn/queries.h"

namespace frontgi {

// Whether the GEMM filter saves more than measuring its survivors costs.
inline bool filter_is_faster(int64_t points, int64_t dimensions, int64_t list_size) {
  return dimensions >= 12 && points >= std::max<int64_t>(256, 12 * list_size);
}

template <class R>
class Filter {
 public:
  Filter(const Cpu& cpu, const GroupedPoints<R>& points, const Findable& findable,
         int64_t list_size)
      : points_(points),
        kernels_(cpu.kernels<SearchKernels<R>>()),
        gemm_(GemmKernels<R>::of(cpu)),
        dimensions_(points.rows.width),
        first_slot_(points.groups.size(), -1) {
    std::vector<std::pair<int64_t, int64_t>> blocks;  // (group, first candidate)
    for (size_t group = 0; group < points.groups.size(); ++group) {
      const int64_t size = points.groups[group].positions.size();
      if (!filter_is_faster(size, dimensions_, list_size)) continue;
      first_slot_[group] = std::ssize(blocks) * kFilterPadding;
      for (int64_t first = 0; first < size; first += kFilterPadding)
        blocks.emplace_back(group, first);
    }
    panels_ = Buffer<R>(std::ssize(blocks) * kFilterPadding * (1 + dimensions_));
    centres_ = Buffer<R>(std::ssize(blocks) * dimensions_);
    if (blocks.empty()) return;
    cpu.team(2.0 * points.rows.rows * dimensions_).run([&](Worker& worker) {
      worker.share(std::ssize(blocks), [&](int64_t block) {
        if (blocks[block].second == 0) find_centre(blocks[block].first);
      });
      worker.share(std::ssize(blocks), [&](int64_t block) {
        pack(blocks[block].first, blocks[block].second, findable);
      });
    });
  }

  void search(Team& team, const Queries<R>& queries, SearchReport& total) const {
    if (!panels_.data()) return;
    const ListMemory<R> lists(team, kFilterQueries, queries.answers.list_size + kFilterSpares);
    const PerWorker<R> scratch(team, kFilterQueries * (dimensions_ + kFilterCandidates));
    queries.share(
        team, queries.runs(kFilterQueries), total,
        [&](Worker& worker, const QueryRun& run, SearchReport& report) {
          int32_t rows[kFilterQueries];
          const int count = queries.open_rows(run, rows, report);
          if (count == 0 || first_slot_[run.group] < 0) return;
          const Range positions = points_.groups[run.group].positions;
          kernels_.filter_tile(
              {points_.rows, queries.set.rows, centre(run.group), panels(run.group),
               gemm_.multiply_tile, points_.order.data() + positions.begin, positions.size(), rows,
               count, queries.answers, lists.of(worker), scratch.of(worker), queries.answered()},
              report);
        });
  }

 private:
  R* centre(int64_t group) const {
    return centres_.data() + first_slot_[group] / kFilterPadding * dimensions_;
  }
  R* panels(int64_t group) const { return panels_.data() + first_slot_[group] * (1 + dimensions_); }

  // Any centre is correct; one amid the points keeps the norms, and so the rounding error, small.
  void find_centre(int64_t group) const {
    constexpr int kSamples = 32;
    const Range positions = points_.groups[group].positions;
    R* const mean = centre(group);
    std::fill_n(mean, dimensions_, 0);
    for (int sample = 0; sample < kSamples; ++sample) {
      const R* const point =
          points_.rows[points_.order[positions.begin +
                                     sample_index(sample, kSamples, positions.size())]];
      for (int64_t axis = 0; axis < dimensions_; ++axis) mean[axis] += point[axis] / kSamples;
    }
  }

  void pack(int64_t group, int64_t first, const Findable& findable) const {
    const Range positions = points_.groups[group].positions;
    const int64_t width = gemm_.panel_width;
    const R* const mean = centre(group);
    for (int64_t slot = first; slot < first + kFilterPadding; ++slot) {
      const int64_t row = points_.order[std::min(positions.begin + slot, positions.end - 1)];
      const R* const point = points_.rows[row];
      R* const column = panels(group) + slot / width * width * (1 + dimensions_) + slot % width;
      R norm = 0;
#pragma omp simd reduction(+ : norm)
      for (int64_t axis = 0; axis < dimensions_; ++axis) {
        const R centred = point[axis] - mean[axis];
        column[(1 + axis) * width] = centred;
        norm += centred * centred;
      }
      column[0] =
          slot < positions.size() && findable(row) ? norm : std::numeric_limits<R>::quiet_NaN();
    }
  }

  const GroupedPoints<R>& points_;
  const SearchKernels<R>& kernels_;
  const GemmKernels<R>& gemm_;
  const int64_t dimensions_;
  std::vector<int64_t> first_slot_;  // by group; -1 where it is not filtered
  Buffer<R> panels_, centres_;
};

}  // namespace frontgi
