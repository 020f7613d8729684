// The frame of one search on the CPU, and points in it.
#pragma once

#include <algorithm>

#include "programs/estimate_frame.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class R>
class Projection {
 public:
  struct Points {
    Buffer<R> storage{};
    Matrix<const R> rows;  // the components, then the slack
  };

  Projection(Matrix<const R> points, double group_size, Method method)
      : frame_(Frame::for_points(points.rows, points.width)) {
    if (!needs_estimate(points.width, method)) return;
    memory_ = Buffer<double>(frame_.doubles());
    frame_.memory = memory_.data();
    FrameEstimate(OneThread(), frame_).run(points, group_size, method, &choice_);
  }

  bool is_rotated() const { return choice_.rotated; }

  Points apply(const Cpu& cpu, Matrix<const R> points) const {
    const int64_t width = frame_.components + 1;
    Buffer<R> storage(points.rows * width);
    const Matrix<R> out{storage.data(), points.rows, width, width};
    const Margin<R> margin(points.width);
    Team team = cpu.team(points.rows * (is_rotated() ? 8.0 * points.width : width));
    team.share(team.task_count(), [&](int64_t task) {
      const Range rows = Range{0, points.rows}.part(task, team.task_count());
      for (int64_t row = rows.begin; row < rows.end; ++row)
        project(frame_, choice_, margin, points[row], out[row]);
    });
    return {std::move(storage), out.read_only()};
  }

 private:
  struct OneThread {
    template <class Step>
    void for_each(int64_t count, const Step& step) const {
      for (int64_t index = 0; index < count; ++index) step(index);
    }

    void multiply(Matrix<double> left, Matrix<double> right, Matrix<double> out) const {
      for (int64_t row = 0; row < out.rows; ++row) {
        double* const sums = out[row];
        std::fill_n(sums, out.width, 0);
        for (int64_t inner = 0; inner < left.width; ++inner) {
          const double factor = left[row][inner], *const terms = right[inner];
#pragma omp simd
          for (int64_t column = 0; column < out.width; ++column)
            sums[column] += factor * terms[column];
        }
      }
    }
  };

  Frame frame_;
  FrameChoice choice_;
  Buffer<double> memory_;
};

}  // namespace frontgi
