// One thread's statistics.
//
// Moments are sums of x - pivot and of its square, with a pivot that follows the mean, so a large mean cancels nothing.
// A batch is summed in fp32, and those sums in fp64. One that fp32 cannot do justice to goes element by element, in
// fp64.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>

#include "stats/batch.cuh"
#include "stats/histogram.cuh"
#include "stats/launch.hpp"

namespace addnorm::detail::stats {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

__device__ __forceinline__ Totals no_totals() { return {.min = kInfinity, .max = -kInfinity}; }

__device__ __forceinline__ bool in_any_lane(bool holds) { return __any_sync(~0U, holds ? 1 : 0) != 0; }

template <class T>
class Tally {
 public:
  __device__ __forceinline__ Tally(const BlockHistogram& histogram, const SummarizeArgs& args)
      : histogram_(histogram), saturation_(args.saturation), high_(args.binning.high) {}

  // The slow way, which takes any values.
  template <int kCount>
  __device__ __forceinline__ void add_any(float (&values)[kCount]) {
    int finite = 0;
#pragma unroll
    for (float& x : values) {
      nans_ += isnan(x) ? 1 : 0;
      x = fmaf(x, 0, x);  // An infinity becomes a NaN, which no comparison or extreme below heeds.
      finite += isnan(x) ? 0 : 1;
    }
    if (finite == 0) return;
#pragma unroll
    for (const float x : values) range_ = range_.joined({x, x});
    if (finite_ == 0) pivot_ = range_.min;
    finite_ += finite;
#pragma unroll
    for (const float x : values) {
      const double distance = double{isnan(x) ? pivot_ : x} - pivot_;
      sum_ += distance;
      squares_ = fma(distance, distance, squares_);
      zeros_ += x == 0 ? 1 : 0;
      saturated_ += fabsf(x) > saturation_ ? 1 : 0;
      above_ += x > high_ ? 1 : 0;
    }
    if (histogram_) histogram_.add(values, kInfinity);
  }

  // Places the pivot for a batch. One that rests on half of the elements, that batch's included, is close enough.
  __device__ __forceinline__ void aim(const Batch<T>& batch, Range range) {
    if (finite_ < next_aim_) return;
    if (finite_ < kSize) {
      if (!range.is_reliable()) return;
      float values[kSize];
      batch.unpack(values);
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kSize / 2; ++i) sum += values[i];
      move_pivot(clamp(sum * (2.0F / kSize), range));
    } else {
      const double shift = sum_ * (1 / static_cast<float>(finite_));  // Cheaper than a division in fp64.
      const float mean = clamp(static_cast<float>(pivot_ + shift), range_);
      // Reasoned: a pivot of 0 saves the subtraction, and is taken if it no more than trebles the squares.
      move_pivot(squares_about(0) <= 3 * squares_about(mean) ? 0 : mean);
      next_aim_ = 2 * finite_;
    }
  }

  // Whether fp32 does justice to a batch with this range.
  [[nodiscard]] __device__ __forceinline__ bool takes(Range range) const {
    constexpr float kFar = 0x1p50F;
    const float farthest = fmaxf(range.max - pivot_, pivot_ - range.min);
    const bool overflows = farthest >= kFar;
    const bool underflows = farthest < 1 / kFar && farthest != 0;
    const bool reliable = range.is_reliable();
    return !overflows && !underflows && reliable;
  }

  // A whole warp calls it together. Its lanes choose between alternatives by vote, or it would run both.
  __device__ __forceinline__ void add(const Batch<T>& batch, Range range) {
    // Data that has had zeros is likely to have more.
    if (in_any_lane(zeros_ > 0) || in_any_lane(batch.has_zeros())) zeros_ += kSize - batch.count_beyond({});
    if (in_any_lane(range.largest_size() > saturation_)) saturated_ += batch.count_beyond(saturation_limit_);
    if (in_any_lane(range.max > high_)) above_ += batch.count_above(high_limit_);
    float values[kSize];
    batch.unpack(values);
    in_any_lane(pivot_ != 0) ? add_moments(values, pivot_) : add_moments(values, 0);
    finite_ += kSize;
    range_ = range_.joined(range);
    if (histogram_) histogram_.add(values, range.max);
  }

  [[nodiscard]] __device__ __forceinline__ Totals totals() const {
    const double sum = fma(double{pivot_}, finite_, sum_);
    return {finite_, nans_, zeros_, saturated_, above_, finite_ - above_, sum, range_.min, range_.max};
  }

  [[nodiscard]] __device__ __forceinline__ double squares_about(double center) const {
    const double shift = pivot_ - center;
    return fma(shift, fma(shift, finite_, 2 * sum_), squares_);
  }

 private:
  static constexpr int kSize = Batch<T>::kSize;
  static constexpr int kChains = 8;

  __device__ __forceinline__ static float total(const float (&x)[kChains]) {
    return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
  }

  __device__ __forceinline__ static float clamp(float x, Range range) { return fminf(fmaxf(x, range.min), range.max); }

  __device__ __forceinline__ void move_pivot(float pivot) {
    squares_ = squares_about(pivot);
    sum_ = fma(double{pivot_} - pivot, finite_, sum_);
    pivot_ = pivot;
  }

  // Several sums of each kind shorten the chains of dependent instructions, and of rounding errors.
  __device__ __forceinline__ void add_moments(const float (&values)[kSize], float pivot) {
    float sums[kChains];
    float squares[kChains];
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const float distance = values[i] - pivot;
      const int k = i % kChains;
      sums[k] = i < kChains ? distance : sums[k] + distance;
      squares[k] = i < kChains ? distance * distance : fmaf(distance, distance, squares[k]);
    }
    sum_ += total(sums);
    squares_ += total(squares);
  }

  const BlockHistogram& histogram_;
  float saturation_;
  float high_;
  Pair<T> saturation_limit_ = Pair<T>::limit(saturation_);
  Pair<T> high_limit_ = Pair<T>::limit(high_);
  int finite_ = 0;
  int next_aim_ = 0;
  int nans_ = 0;
  int zeros_ = 0;
  int saturated_ = 0;
  int above_ = 0;
  Range range_{kInfinity, -kInfinity};
  float pivot_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

}  // namespace addnorm::detail::stats
