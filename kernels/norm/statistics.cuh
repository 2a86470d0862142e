// A row's mean and variance in fp32, right over the whole range of finite inputs.
#pragma once

#include <cuda_runtime.h>

#include <cfloat>

#include "common/span.cuh"
#include "common/team.cuh"
#include "norm/launch.hpp"

namespace addnorm::detail {

// Moments are taken of x * scale - pivot. For most rows that is x itself.
struct Frame {
  float scale = 1;  // A power of two that keeps squares within fp32's range.
  float pivot = 0;  // Near the mean, if that dwarfs the spread.

  [[nodiscard]] __device__ __forceinline__ bool plain() const { return scale == 1 && pivot == 0; }
  __device__ __forceinline__ float operator()(float x) const { return fmaf(x, scale, -pivot); }
};

// x -> (x - mean) * rstd, in terms that neither overflow nor lose the mean's low bits.
struct Normalizer {
  Frame frame;
  float mean;    // Within the frame,
  float factor;  // like this rstd.
  float rstd;

  template <int kCount>
  __device__ __forceinline__ void apply(float (&values)[kCount]) const {
    if (!frame.plain()) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = frame(values[i]);
    }
    const float offset = -mean * factor;  // A few units at most, so its rounding does no harm.
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = fmaf(values[i], factor, offset);
  }

  [[nodiscard]] __device__ __forceinline__ float row_mean() const {
    return (frame.pivot + mean) * __uint_as_float(0x7f000000U - __float_as_uint(frame.scale));  // 1 / scale, exactly.
  }
};

// A thread's share of the sum and the sum of squares.
template <class V>
__device__ __forceinline__ float2 moments(const Span<V>& span, const typename V::Values& x, const Frame& frame) {
  float2 sums{0, 0};
  const auto add = [&](float value) { sums = {sums.x + value, fmaf(value, value, sums.y)}; };
  if (frame.plain()) {
#pragma unroll
    for (int i = 0; i < V::kThreadCols; ++i) add(x[i]);  // The padding is zero already.
  } else {
#pragma unroll
    for (int i = 0; i < V::kThreadCols; ++i) add(span.holds(i) ? frame(x[i]) : 0.0F);
  }
  return sums;
}

// Variance as the mean square less the squared mean. That takes one exchange, and loses at most a bit if the mean is
// smaller than the spread and the squares are in range.
struct Estimate {
  static constexpr float kScaleStep = 0x1p40F;  // Three steps either way span fp32's range.

  float mean;
  float mean_square;
  float variance;

  __device__ __forceinline__ Estimate(const NormSpec& spec, float2 sums)
      : mean(spec.centered ? sums.x * spec.inverse_cols : 0.0F),
        mean_square(sums.y * spec.inverse_cols),
        variance(fmaf(-mean, mean, mean_square)) {}

  [[nodiscard]] __device__ __forceinline__ bool overflowed() const { return mean_square > FLT_MAX; }
  [[nodiscard]] __device__ __forceinline__ bool faint() const { return mean_square < 1 / kScaleStep; }
  [[nodiscard]] __device__ __forceinline__ bool off_center() const { return fmaf(mean, mean, FLT_MIN) > variance; }

  // The same frame if there is no better one.
  [[nodiscard]] __device__ __forceinline__ Frame improve(const Frame& frame, float eps) const {
    if (overflowed() && frame.scale > 0x1p-120F) return {frame.scale / kScaleStep, frame.pivot / kScaleStep};
    const bool underflow_shows = faint() && frame.pivot == 0 && eps * frame.scale * frame.scale < 0x1p-100F;
    if (underflow_shows && frame.scale < 0x1p120F) return {frame.scale * kScaleStep, 0};
    return {frame.scale, off_center() ? frame.pivot + mean : frame.pivot};
  }
};

// `row_moments(frame)` gives the thread's share of the whole row's moments. A row with a doubtful estimate is measured
// again in a better frame. Rows that share a warp repeat together, which changes nothing for one that has settled.
template <class TeamT, class RowMoments>
__device__ __forceinline__ Normalizer measure(const NormSpec& spec, TeamT& team, RowMoments row_moments) {
  constexpr int kMostRepeats = 7;  // Rounding could otherwise bounce the pivot between two neighbours for ever.
  Frame frame;
  Estimate estimate(spec, team.sum(row_moments(frame)));
  float scale = 1;
  if (__any_sync(kAllLanes, estimate.overflowed() || estimate.faint() || estimate.off_center())) [[unlikely]] {
#pragma unroll 1
    for (int repeat = 0; repeat < kMostRepeats; ++repeat) {
      const Frame better = estimate.improve(frame, spec.eps);
      if (!__any_sync(kAllLanes, better.scale != frame.scale || better.pivot != frame.pivot)) break;
      frame = better;
      estimate = Estimate(spec, team.sum(row_moments(frame)));
    }
    // A huge constant row has only eps under its root, which must not be scaled away.
    scale = estimate.variance == 0 ? fmaxf(frame.scale, 1) : frame.scale;
  }
  const float factor = rsqrtf(fmaf(spec.eps * scale, scale, estimate.variance));
  return {frame, estimate.mean, factor, factor * scale};
}

}  // namespace addnorm::detail
