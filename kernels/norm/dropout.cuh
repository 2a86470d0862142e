// Dropout on one span. No mask is stored: an element's fate is a 16-bit draw that its place in the whole tensor fixes.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "common/rng.cuh"
#include "common/span.cuh"
#include "norm/launch.hpp"

namespace addnorm::detail {

// The draws for a thread's values i to i + 7, two to a word. `row_group` is the Philox group of the row's first column.
template <class V>
__device__ __forceinline__ uint4 draws(const Philox& philox, std::int64_t row_group, int phase, const Span<V>& span,
                                       int i) {
  const auto group_at = [&](unsigned col) { return philox(row_group + col / kDropoutGroupCols, 2 * phase); };
  if constexpr (V::kPackCols == kDropoutGroupCols) {
    return group_at(span.row_col(i));
  } else {
    // Neighbouring lanes have the halves of two groups. Each draws one, and they swap.
    const bool upper = threadIdx.x % 2 != 0;
    const uint4 own = group_at(upper ? span.row_col(i + V::kPackCols) : span.row_col(i));
    const uint2 other{__shfl_xor_sync(kAllLanes, upper ? own.x : own.z, 1),
                      __shfl_xor_sync(kAllLanes, upper ? own.y : own.w, 1)};
    return upper ? uint4{other.x, other.y, own.z, own.w} : uint4{own.x, own.y, other.x, other.y};
  }
}

// Multiplies by 0 or by the scale, so that a NaN shows even where it is dropped.
template <class V>
__device__ __forceinline__ void drop(const Dropout& dropout, std::int64_t row_group, const Span<V>& span,
                                     typename V::Values& values) {
  const Philox philox(dropout.rng);
  const int phase = V::kAccess == Access::general ? dropout.rng.phase : 0;
#pragma unroll
  for (int i = 0; i < V::kThreadCols; i += kDropoutGroupCols) {
    const uint4 bits = draws(philox, row_group, phase, span, i);
    const std::uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int k = 0; k < kDropoutGroupCols; k += 2) {
      bool keeps_low = false;
      bool keeps_high = false;
      __vibmax_u16x2(pairs[k / 2], dropout.threshold, &keeps_high, &keeps_low);  // Both comparisons at once.
      values[i + k] *= keeps_low ? dropout.scale : 0.0F;
      values[i + k + 1] *= keeps_high ? dropout.scale : 0.0F;
    }
  }
}

}  // namespace addnorm::detail
