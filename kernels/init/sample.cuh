// From random bits to values. Nothing here rejects a draw, so the work per element is fixed.
//
// A draw k stands for the probability u = (k + 1/2) / 2^32, which is never 0 or 1. For a quantile it is read as signed
// and 1/2 is added, which gives fp32 its finest steps in the middle of the range.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <numbers>
#include <type_traits>

#include "common/element.cuh"
#include "common/ptx.cuh"
#include "init/launch.hpp"

namespace addnorm::detail {

inline constexpr float kLn2 = std::numbers::ln2_v<float>;

__device__ __forceinline__ float as_signed(std::uint32_t draw) {
  return static_cast<float>(static_cast<std::int32_t>(draw));
}

// Box and Muller: radius sqrt(-2 ln u) from one draw, an angle in [-pi, pi] from the other. `scale` holds sqrt(2 ln 2).
__device__ __forceinline__ void normal_pair(const Sampler& s, std::uint32_t first, std::uint32_t second,
                                            float* values) {
  const float log2_u = ptx::fast_log2(fmaf(static_cast<float>(first), 0x1p-32F, 0x1p-33F));
  const float radius = s.scale * ptx::fast_sqrt(fabsf(log2_u));  // Next to u = 1 its error may have either sign.
  const float angle = as_signed(second) * (std::numbers::pi_v<float> * 0x1p-31F);
  values[0] = fmaf(radius, ptx::fast_cos(angle), s.center);
  values[1] = fmaf(radius, ptx::fast_sin(angle), s.center);
}

// The quantile as a distance from the densest point, so that nothing cancels however far out or narrow the interval is.
// With e = -ln(the mass beyond the value), z would be 2 e q if the hazard rose in a straight line; a polynomial that
// the host has fitted takes the place of the 2.
__device__ __forceinline__ float tail_quantile(const Sampler& s, std::uint32_t draw) {
  const Tail& tail = s.tail;
  draw ^= tail.flip;
  const float within = fmaf(static_cast<float>(draw), s.step, tail.first_mass);
  const float beyond =
      fmaf(static_cast<float>(within < 0 ? draw : ~draw), s.step, within < 0 ? tail.below : tail.above);
  // The two add up to 1, and only the smaller has all its digits.
  const float e = beyond > 0.5F ? -log1pf(-fabsf(within)) : -kLn2 * ptx::fast_log2(beyond);
  const float q = ptx::fast_reciprocal(1 + ptx::fast_sqrt(fmaf(tail.curvature, e, 1)));
  float factor = tail.terms[Tail::kTerms - 1];
#pragma unroll
  for (int i = Tail::kTerms - 2; i >= 0; --i) factor = fmaf(factor, q - Tail::kMiddle, tail.terms[i]);
  return fmaf(copysignf(e * q, within), factor, s.bias);
}

// The values of one group.
template <Method kMethod>
__device__ __forceinline__ void sample(const Sampler& s, uint4 bits, float* values) {
  using enum Method;
  const std::uint32_t draws[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
  for (int i = 0; i < kDrawsPerGroup; ++i) {
    if constexpr (kMethod == constant) {
      values[i] = s.center;
    } else if constexpr (kMethod == normal || kMethod == clipped_normal) {
      if (i % 2 == 0) normal_pair(s, draws[i], draws[i + 1], &values[i]);
    } else if constexpr (kMethod == tail) {
      values[i] = fmaf(tail_quantile(s, draws[i]), s.scale, s.center);
    } else {
      const float even = fmaf(as_signed(draws[i]), s.step, s.bias);
      values[i] = fmaf(kMethod == central ? erfinvf(even) : even, s.scale, s.center);
    }
  }
}

// The pack, no further out than the limits. Both are values of the stored type, so it makes no difference that
// 16-bit ones are rounded first, and then take one instruction for two.
template <class T, int kCols>
__device__ __forceinline__ Pack<T, kCols> clamp(const Sampler& s, Pack<T, kCols> pack) {
#pragma unroll
  for (std::uint32_t& word : pack.words) {
    if constexpr (T::kBytes == 4) {
      word = __float_as_uint(fminf(fmaxf(__uint_as_float(word), s.least), s.greatest));
    } else {
      using Pair = std::conditional_t<std::is_same_v<T, F16>, __half2, __nv_bfloat162>;
      std::conditional_t<std::is_same_v<T, F16>, __half2_raw, __nv_bfloat162_raw> raw;
      memcpy(&raw, &word, sizeof word);
      raw = __hmin2(__hmax2(Pair(raw), Pair(s.least, s.least)), Pair(s.greatest, s.greatest));
      memcpy(&word, &raw, sizeof word);
    }
  }
  return pack;
}

}  // namespace addnorm::detail
