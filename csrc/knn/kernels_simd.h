#include "knn/search_simd.h"

#include "knn/filter_simd.h"

template <class R>
constexpr SearchKernels<R> kSearchKernels{split, search_bin<R>, filter_tile<R>};
