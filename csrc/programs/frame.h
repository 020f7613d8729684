// The frame in which points are binned: principal axes, or some of the original ones. It is an
// orthonormal projection, so no distance in it is longer than the true one.
#pragma once

#include "programs/knn_points.h"

namespace frontgi {

inline constexpr int kMaxComponents = 16;

struct FrameChoice {
  bool rotated = false;
  bool prunes = true;       // whether the spectrum suggests that bins can beat brute force
  bool prunes_well = true;  // and a GPU's, which has tensor cores
  int32_t axes[kMaxComponents] = {0, 1, 2,  3,  4,  5,  6,  7,
                                  8, 9, 10, 11, 12, 13, 14, 15};  // ascending; if not rotated
};

// The frame and the room to estimate it, laid over one array of doubles.
struct Frame {
  int64_t dimensions, components, samples;
  double* memory = nullptr;

  static Frame for_points(int64_t points, int64_t dimensions) {
    const int64_t samples = points / 16 < 32 ? 32 : points / 16 > 512 ? 512 : points / 16;
    return {dimensions, dimensions < kMaxComponents ? dimensions : kMaxComponents,
            samples < points ? samples : points};
  }

  FRONTGI_HOST_DEVICE Matrix<double> after(Matrix<double> previous, int64_t rows,
                                           int64_t width) const {
    return {previous[previous.rows], rows, width, width};
  }
  FRONTGI_HOST_DEVICE Matrix<double> centre() const { return {memory, 1, dimensions, dimensions}; }
  FRONTGI_HOST_DEVICE Matrix<double> weights() const {
    return after(centre(), dimensions, kMaxComponents);
  }
  FRONTGI_HOST_DEVICE Matrix<double> basis() const {
    return after(weights(), components, dimensions);
  }
  FRONTGI_HOST_DEVICE Matrix<double> sample() const { return after(basis(), samples, dimensions); }
  FRONTGI_HOST_DEVICE Matrix<double> sample_by_axis() const {
    return after(sample(), dimensions, samples);
  }
  FRONTGI_HOST_DEVICE Matrix<double> scores() const {
    return after(sample_by_axis(), components, samples);
  }
  FRONTGI_HOST_DEVICE Matrix<double> notes() const {
    return after(scores(), 3, dimensions + samples);
  }
  int64_t doubles() const {
    return dimensions * (4 + kMaxComponents + components + 2 * samples) +
           samples * (components + 3);
  }
};

// The farthest that a box may be, squared and in the frame, if it holds a neighbour within `worst`.
//
// In a rotated frame a query has slack, which with `growth` covers the rounding of the projection
// and of both distances. Along the original axes it has none: a box's distance is summed as a
// point's is, in ascending order and unfused, and rounding is monotonic. So there a box at exactly
// the limit can be pruned too, if all its points would lose the tie.
template <class R>
struct Margin {
  static constexpr double kEpsilon = std::numeric_limits<R>::epsilon();

  R growth;
  double least_slack, slack_per_length;

  explicit Margin(int64_t dimensions)
      : growth(std::exp(2 * (dimensions + 32) * kEpsilon)),
        least_slack(std::sqrt(4.0 * (dimensions + kMaxComponents) * std::numeric_limits<R>::min())),
        slack_per_length(
            2 * (kEpsilon + 8 * (dimensions + 2) * std::numeric_limits<double>::epsilon())) {}

  FRONTGI_HOST_DEVICE R limit(R worst, R slack) const {
    if (slack == 0 || worst < 0) return worst;
    constexpr R kLargest = std::numeric_limits<R>::max();
    const R reach = std::sqrt(worst) + slack, limit = reach * reach * growth;
    return limit < kLargest ? limit : kLargest;
  }
};

// Writes a point's coordinates in the frame, then its slack.
template <class R>
FRONTGI_HOST_DEVICE void project(const Frame& frame, const FrameChoice& choice,
                                 const Margin<R>& margin, const R* point, R* out) {
  if (!choice.rotated) {
    for (int component = 0; component < frame.components; ++component)
      out[component] = point[choice.axes[component]];
    out[frame.components] = 0;
    return;
  }
  double sums[kMaxComponents] = {}, square = 0;
  for (int64_t axis = 0; axis < frame.dimensions; ++axis) {
    const double offset = point[axis] - frame.centre()[0][axis];
    square += offset * offset;
    for (int component = 0; component < kMaxComponents; ++component)
      sums[component] += offset * frame.weights()[axis][component];
  }
  for (int component = 0; component < kMaxComponents; ++component) {
    if (component < frame.components) out[component] = sums[component];
  }
  out[frame.components] = std::sqrt(square) * margin.slack_per_length + margin.least_slack;
}

}  // namespace frontgi
