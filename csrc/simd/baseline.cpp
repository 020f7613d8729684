#include "simd/prelude.h"

namespace frontgi::baseline {

constexpr int kVectorBytes = 16;
constexpr int kVectorRegisters = 16;

#include "simd/all_kernels.h"

}  // namespace frontgi::baseline

namespace frontgi {
extern constinit const KernelTable kBaselineTable{"baseline", baseline::kVectorBytes,
                                                  baseline::kIdKernels, baseline::kAllKernels};
}
