// The one source of every SIMD kernel. Each instruction set includes it inside its own namespace,
// after defining kVectorBytes and kVectorRegisters.

#include "simd/vector.h"

#include "simd/column_blocks.h"
#include "simd/compress.h"
#include "simd/convert.h"

#include "aggregate/aggregate_simd.h"
#include "aggregate/edge_dot_simd.h"
#include "update/gemm_simd.h"

#include "knn/search_simd.h"

#include "knn/filter_simd.h"
#include "knn/gravnet_simd.h"

template <class T>
constexpr Kernels<T> kKernels{
    .aggregate_rows = aggregate_rows<T>,
    .edge_dot = edge_dot<T>,
    .widen = convert<T, Real<T>>,
    .narrow = convert<Real<T>, T>,
    .panel_width = kPanelWidth<Real<T>>,
    .multiply_tile = multiply_tile<Real<T>>,
    .pack_panels = pack_panels<T>,
    .add_outer_products = add_outer_products<Real<T>>,
    .search = {split, search_bin<Real<T>>, filter_tile<Real<T>>},
    .gravnet_rows = gravnet_rows<T>,
};

constexpr std::tuple kAllKernels{kKernels<float>, kKernels<double>, kKernels<BFloat16>,
                                 kKernels<Half>};
