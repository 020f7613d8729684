// Estimates the principal axes from a sample by orthogonal iteration, and decides whether they pay.
// The frame affects only the speed of a search, never its result.
//
// A Crew is one CPU thread or one CUDA block: for_each(count, step) and multiply(left, right, out)
// return when all of their work is done.
#pragma once

#include "programs/frame.h"

#ifdef __CUDACC__
#define FRONTGI_CREW __device__
#else
#define FRONTGI_CREW
#endif

namespace frontgi {

template <class Crew>
class FrameEstimate {
 public:
  FRONTGI_CREW FrameEstimate(Crew crew, Frame frame)
      : crew_(crew), frame_(frame), notes_(frame.notes()) {}

  // `group_size` is the number of points that a typical query searches.
  template <class R>
  FRONTGI_CREW void run(Matrix<const R> points, double group_size, Method method,
                        FrameChoice* choice) const {
    draw_sample(points);
    const Matrix<double> basis = frame_.basis(), scores = frame_.scores();
    crew_.for_each(basis.rows * basis.width, [&](int64_t at) {
      basis.data[at] = 1.0 * (scramble(at + 1) >> 40) - (1 << 23);
    });
    // Axes of like variance separate slowly, but it does not matter which of them comes first.
    for (int iteration = 0; iteration < 5; ++iteration) {
      crew_.multiply(basis, frame_.sample_by_axis(), scores);
      crew_.multiply(scores, frame_.sample(), basis);
      for (int component = 0; component < basis.rows; ++component) orthonormalise(component);
    }
    crew_.multiply(basis, frame_.sample_by_axis(), scores);
    crew_.for_each(basis.width * kMaxComponents, [&](int64_t at) {
      frame_.weights().data[at] =
          at % kMaxComponents < basis.rows ? basis[at % kMaxComponents][at / kMaxComponents] : 0;
    });
    measure_spreads();
    crew_.for_each(1, [&](int64_t) {
      choose(group_size, method, std::numeric_limits<R>::epsilon(), *choice);
    });
  }

 private:
  FRONTGI_CREW static double dot(const double* left, const double* right, int64_t count) {
    double sum = 0;
    for (int64_t index = 0; index < count; ++index) sum += left[index] * right[index];
    return sum;
  }

  // Centred, and scaled to at most 1 so that no power of it overflows.
  template <class R>
  FRONTGI_CREW void draw_sample(Matrix<const R> points) const {
    const Matrix<double> sample = frame_.sample();
    double* const centre = frame_.centre().data;
    crew_.for_each(sample.rows, [&](int64_t row) {
      const R* const point = points[sample_index(row, sample.rows, points.rows)];
      for (int64_t axis = 0; axis < sample.width; ++axis) sample[row][axis] = point[axis];
    });
    crew_.for_each(sample.width, [&](int64_t axis) {
      double sum = 0, widest = 0;
      for (int64_t row = 0; row < sample.rows; ++row) sum += sample[row][axis];
      centre[axis] = sum / sample.rows;
      for (int64_t row = 0; row < sample.rows; ++row)
        widest = larger(widest, std::fabs(sample[row][axis] - centre[axis]));
      notes_[0][axis] = widest;
    });
    crew_.for_each(1, [&](int64_t) {
      notes_[1][0] = std::numeric_limits<double>::min();
      for (int64_t axis = 0; axis < sample.width; ++axis)
        notes_[1][0] = larger(notes_[1][0], notes_[0][axis]);
    });
    crew_.for_each(sample.rows, [&](int64_t row) {
      const double scale = 1 / notes_[1][0];
      for (int64_t axis = 0; axis < sample.width; ++axis) {
        frame_.sample_by_axis()[axis][row] = sample[row][axis] =
            (sample[row][axis] - centre[axis]) * scale;
      }
    });
  }

  // Gram-Schmidt, twice. If the second pass still removes much, the vector was rounding noise
  // inside the span of the others. It becomes zero, which adds nothing to any bound.
  FRONTGI_CREW void orthonormalise(int component) const {
    const Matrix<double> basis = frame_.basis();
    double* const vector = basis[component];
    double* const overlap = notes_[0];
    for (int pass = 0; pass < 2; ++pass) {
      crew_.for_each(component, [&](int64_t other) {
        overlap[other] = dot(vector, basis[other], basis.width);
      });
      crew_.for_each(basis.width, [&](int64_t axis) {
        for (int other = 0; other < component; ++other)
          vector[axis] -= overlap[other] * basis[other][axis];
      });
      crew_.for_each(1, [&](int64_t) {
        const double length = std::sqrt(dot(vector, vector, basis.width));
        overlap[0] = length > (pass == 0 ? 1e-100 : 0.5) ? 1 / length : 0;
      });
      crew_.for_each(basis.width, [&](int64_t axis) { vector[axis] *= overlap[0]; });
    }
  }

  // Into notes_: the deviation along each axis, along each component, and between adjacent samples.
  FRONTGI_CREW void measure_spreads() const {
    const auto spreads = [&](Matrix<double> rows, double* out) {
      crew_.for_each(rows.rows, [&](int64_t row) {
        out[row] = std::sqrt(dot(rows[row], rows[row], rows.width) / rows.width);
      });
    };
    spreads(frame_.sample_by_axis(), notes_[0]);
    spreads(frame_.scores(), notes_[1]);
    const Matrix<double> sample = frame_.sample();
    crew_.for_each(sample.rows - 1, [&](int64_t row) {
      notes_[2][row] = 0;
      for (int64_t axis = 0; axis < sample.width; ++axis) {
        notes_[2][row] =
            larger(notes_[2][row], std::fabs(sample[row][axis] - sample[row + 1][axis]));
      }
    });
  }

  FRONTGI_CREW static double larger(double first, double second) {
    return first > second ? first : second;
  }

  FRONTGI_CREW static int64_t widest(const double* spreads, int64_t count) {
    int64_t best = 0;
    for (int64_t index = 1; index < count; ++index)
      best = spreads[index] > spreads[best] ? index : best;
    return best;
  }

  FRONTGI_CREW void choose(double group_size, Method method, double epsilon,
                           FrameChoice& choice) const {
    double *const by_axis = notes_[0], *const by_component = notes_[1];
    const int64_t components = frame_.components;

    // A tree halves the widest side at each level, down to bins of this width.
    const double unexplained =
        dot(by_axis, by_axis, frame_.dimensions) - dot(by_component, by_component, components);
    double sides[kMaxComponents] = {};
    for (int component = 0; component < components; ++component)
      sides[component] = by_component[component];
    int levels = 0;
    for (; (int64_t{kBin} << levels) < group_size; ++levels) sides[widest(sides, components)] /= 2;
    const double bin_width = larger(sides[widest(sides, components)], 1e-6);
    choice.prunes = dot(sides, sides, components) + unexplained <= levels * bin_width * bin_width;
    // That takes a level for each dimension that is wider than a bin.
    double spanned = unexplained / (bin_width * bin_width);
    for (int component = 0; component < components; ++component) {
      const double share = by_component[component] / larger(by_component[component], bin_width);
      spanned += share * share;
    }
    choice.prunes_well = spanned <= levels;

    // How many more levels the original axes need for bins as narrow.
    const auto levels_along = [&](double spread) {
      return std::log2(larger(spread / bin_width, 1));
    };
    double levels_saved = 0;
    for (int component = 0; component < components; ++component) {
      const int64_t axis = widest(by_axis, frame_.dimensions);
      levels_saved += levels_along(by_axis[axis]) - levels_along(by_component[component]);
      by_axis[axis] = -1;
    }
    for (int64_t axis = 0, taken = 0; axis < frame_.dimensions && taken < components; ++axis) {
      if (by_axis[axis] == -1) choice.axes[taken++] = axis;
    }

    // Rounding the rotated coordinates would blur clusters that are tiny beside the whole.
    bool blurs = false;
    for (int64_t row = 0; row + 1 < frame_.samples; ++row)
      blurs |= notes_[2][row] > 0 && notes_[2][row] < 256 * epsilon;
    const bool pays = frame_.dimensions > components || levels_saved >= kRotationLevels;
    choice.rotated = method == Method::kPca || (method == Method::kAuto && pays && !blurs);
  }

  // The levels that rotation must save to pay for projecting every point.
  static constexpr double kRotationLevels = 0.5;

  const Crew crew_;
  const Frame frame_;
  const Matrix<double> notes_;
};

// In so few dimensions a rotation saves less than it costs.
inline bool needs_estimate(int64_t dimensions, Method method) {
  return dimensions > 0 &&
         (method == Method::kPca || dimensions > (method == Method::kAxes ? kMaxComponents : 3));
}

}  // namespace frontgi
