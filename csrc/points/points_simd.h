#include "points/periodic_simd.h"
#include "points/repulsion_simd.h"
#include "points/sweep_simd.h"

template <class R>
constexpr PointKernels<R> kPointKernels{kLanes<R>, approach<R>, claim<R>, repel<R>};

constexpr PairUp kPairUp = pair_up;
