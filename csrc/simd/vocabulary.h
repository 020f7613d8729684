// What every SIMD source is written in, given kVectorBytes and kVectorRegisters.

#include "simd/vector.h"

#include "simd/column_blocks.h"
#include "simd/compress.h"
#include "simd/convert.h"
#include "simd/exponential.h"
#include "simd/spans.h"
