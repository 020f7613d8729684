// The one source of every SIMD kernel. Each instruction set includes it inside its own namespace,
// after defining kVectorBytes and kVectorRegisters.

#include "simd/vector.h"

#include "simd/column_blocks.h"
#include "simd/compress.h"
#include "simd/convert.h"
#include "simd/exponential.h"
#include "simd/spans.h"

#include "graph/ids_simd.h"

#include "aggregate/aggregate_simd.h"
#include "aggregate/edge_dot_simd.h"
#include "aggregate/slice_simd.h"
#include "epilogue/epilogue_simd.h"
#include "update/gemm_simd.h"
#include "update/sparse_simd.h"

#include "knn/search_simd.h"

#include "knn/filter_simd.h"
#include "knn/gravnet_simd.h"

template <class T>
constexpr Kernels<T> kKernels{
    .aggregate_rows = aggregate_rows<T>,
    .copy_slice = copy_slice<T>,
    .edge_dot = edge_dot<T>,
    .widen = convert<T, Real<T>>,
    .narrow = convert<Real<T>, T>,
    .panel_width = kPanelWidth<Real<T>>,
    .inputs_per_word = 1,
    .multiply_tile = multiply_tile<Real<T>>,
    .multiply_and_narrow = multiply_tile<Real<T>, T>,
    .pack_panels = pack_panels<T>,
    .add_outer_products = add_outer_products<Real<T>>,
    .sparse = {list_nonzeros<Real<T>>, sparse_update_rows<Real<T>>,
               add_sparse_outer_products<Real<T>>},
    .epilogue = {block_moments<T>, epilogue_rows<T>, epilogue_backward_rows<T>},
    .search = {split, search_bin<Real<T>>, filter_tile<Real<T>>},
    .gravnet_rows = gravnet_rows<T>,
};

constexpr IdKernels kIdKernels{ids_below, count_loops};

constexpr std::tuple kAllKernels{kKernels<float>, kKernels<double>, kKernels<BFloat16>,
                                 kKernels<Half>};

// The same kernels, except that bfloat16 tiles are multiplied two inputs at a time.
template <class PairProducts>
constexpr auto with_pair_products() {
  auto kernels = kAllKernels;
  auto& pairs = std::get<Kernels<BFloat16>>(kernels);
  pairs.inputs_per_word = 2;
  pairs.multiply_tile = multiply_tile<float, float, PairProducts>;
  pairs.multiply_and_narrow = multiply_tile<float, BFloat16, PairProducts>;
  return kernels;
}
