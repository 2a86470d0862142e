// The output stage that turns a span of y into 8-bit codes and their scales. include/addnorm/quantize.hpp defines both.
#pragma once

#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cfloat>
#include <cstdint>
#include <type_traits>

#include "common/quantize_args.hpp"
#include "common/span.cuh"
#include "common/team.cuh"

namespace addnorm::detail {

inline constexpr unsigned kFraction = 0x7fffff;  // Of a float's bits.

// A *block* is 32 columns: the smallest group. Each of a thread's *pieces* lies in one block, which it shares with its
// *mates*, the neighbouring lanes. Those divide their blocks among them, so that a lane works out only one scale for
// each *set* of 32 values that it holds.
template <class V>
struct Blocks {
  static constexpr int kCols = 32;
  static constexpr int kMates = std::min(kCols / V::kPackCols, V::kLanes);
  static constexpr int kPieceCols = kCols / kMates;
  static constexpr int kSets = (V::kThreadCols + kCols - 1) / kCols;
  using Scales = float[kSets];  // Of the blocks that a lane looks after.

  // Where one of those starts in the row.
  __device__ __forceinline__ static unsigned own_col(const Span<V>& span, int set) {
    return span.row_col(set * kCols) / kCols * kCols + threadIdx.x % kMates * (V::kLanes * kPieceCols);
  }

  // The lane's distance from the one whose block's number differs in `bit`.
  static constexpr int lanes_to(int bit) { return bit * kMates < V::kLanes ? bit * kMates : bit * kMates / V::kLanes; }

  // What the lane that looks after the block of value i has.
  __device__ __forceinline__ static float from_owner(float own, int i) {
    return __shfl_sync(kAllLanes, own, i % kCols / kPieceCols, kMates);
  }
};

// The largest magnitude, or a NaN, in each of a thread's pieces.
template <class V>
class Magnitudes {
  using B = Blocks<V>;

 public:
  static constexpr float kNone = -0.0F;  // Past the span's end. It counts as less than any magnitude, even 0.

  __device__ __forceinline__ Magnitudes(const Span<V>& span, const typename V::Values& y) {
    fill_with(of_piece_, kNone);
#pragma unroll
    for (int first = 0; first < V::kThreadCols; first += B::kPieceCols) {
      float most = fabsf(y[first]);
#pragma unroll
      for (int i = 1; i < B::kPieceCols; ++i) most = ptx::max_or_nan(most, fabsf(y[first + i]));
      if (span.holds(first)) of_piece_[first / B::kPieceCols] = most;
    }
  }

  [[nodiscard]] __device__ __forceinline__ float of_thread() const {
    float most = of_piece_[0];
#pragma unroll
    for (int p = 1; p < V::kThreadCols / B::kPieceCols; ++p) most = ptx::max_or_nan(most, of_piece_[p]);
    return most;
  }

  // Of the group that holds the lane's own block of a set. In each round, a lane gives half of its pieces to a mate.
  [[nodiscard]] __device__ __forceinline__ float of_group(int group_cols, int set) const {
    Magnitudes left = *this;
    float* most = left.of_piece_ + set * B::kMates;
#pragma unroll
    for (int half = B::kMates / 2; half > 0; half /= 2) {
      const bool upper = (threadIdx.x & half) != 0;
#pragma unroll
      for (int p = 0; p < half; ++p) {
        const float low = most[p];
        const float high = most[p + half];
        most[p] = ptx::max_or_nan(upper ? high : low, __shfl_xor_sync(kAllLanes, upper ? low : high, half));
      }
    }
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
      const float other = __shfl_xor_sync(kAllLanes, most[0], B::lanes_to(bit));
      if (bit * B::kCols < group_cols) most[0] = ptx::max_or_nan(most[0], other);
    }
    return most[0];
  }

 private:
  float of_piece_[B::kSets * B::kMates];
};

__device__ __forceinline__ float find_scale(const QuantizeArgs& q, float most) {
  // The largest codes have few bits, so a quotient by one is never near a rounding boundary: this has its bits.
  const auto quotient = static_cast<float>(ptx::min_or_nan(most, q.cap) * q.inverse_largest_code);
  const float scale = ptx::max_or_nan(quotient, q.min_scale);
  return q.power_of_two && scale <= FLT_MAX ? __uint_as_float((__float_as_uint(scale) + kFraction) & ~kFraction)
                                            : scale;
}

// Most warps find the record ahead of them, and spare the atomic.
__device__ __forceinline__ void raise_record(int* record, float magnitude) {
  const auto bits = static_cast<int>(__float_as_uint(max_lanes(magnitude, kWarpSize)) & INT32_MAX);
  if (threadIdx.x % kWarpSize == 0 && bits > *static_cast<volatile int*>(record)) atomicMax(record, bits);
}

// 1 / scale as the sum of two floats. One would round ties between codes differently from a division, but a product
// with both is within 2^-42 of the quotient before it is rounded. Both are positive, so that zeros and overflows keep
// their signs and infinities stay.
struct Reciprocal {
  float high;
  float low;

  __device__ __forceinline__ static Reciprocal of(float scale) {
    const float near = ptx::fast_reciprocal(scale);
    const float below = __uint_as_float(__float_as_uint(near) - 2);
    return {below, fmaf(-scale, below, 1) * near};
  }

  // Whether that gives every y of type T the code that a division would. A tie has at most 8 significant bits, so a
  // quotient comes that close to the edge of what rounds to a tie only for a few scales: with an fp32 y, those that
  // miss a number of 7 bits by at most 128 units in the last place; with a 16-bit y, those that are all ones.
  template <class T>
  __device__ __forceinline__ static bool serves(float scale) {
    const unsigned bits = __float_as_uint(scale);
    const unsigned tail = bits % (1U << 17);
    const bool near_miss = T::kBytes == 2 ? (~bits & kFraction) == 0 : tail != 0 && (tail + 128) % (1U << 17) <= 256;
    return scale >= FLT_MIN && scale < 0x1p96F && !near_miss;
  }

  [[nodiscard]] __device__ __forceinline__ float times(float y) const { return fmaf(y, high, y * low); }
};

template <class V>
__device__ __forceinline__ void divide_by(const typename Blocks<V>::Scales& scales, typename V::Values& y) {
  using B = Blocks<V>;
  bool served = true;
#pragma unroll
  for (const float scale : scales) served &= Reciprocal::serves<typename V::Stream>(scale);
  if (!__any_sync(kAllLanes, !served)) {
#pragma unroll
    for (int first = 0; first < V::kThreadCols; first += B::kPieceCols) {
      const Reciprocal own = Reciprocal::of(scales[first / B::kCols]);
      const Reciprocal reciprocal{B::from_owner(own.high, first), B::from_owner(own.low, first)};
#pragma unroll
      for (int i = first; i < first + B::kPieceCols; ++i) y[i] = reciprocal.times(y[i]);
    }
  } else [[unlikely]] {
#pragma unroll
    for (int first = 0; first < V::kThreadCols; first += B::kPieceCols) {
      const float divisor = B::from_owner(scales[first / B::kCols], first);
#pragma unroll
      for (int i = first; i < first + B::kPieceCols; ++i) y[i] /= divisor;
    }
  }
}

template <class Quad>
__device__ __forceinline__ std::uint32_t four_fp8(const float* values) {
  return Quad(float4{values[0], values[1], values[2], values[3]}).__x;
}

__device__ __forceinline__ std::uint32_t four_int8(const float* values) {
  return __byte_perm(__byte_perm(ptx::to_int8(values[0]), ptx::to_int8(values[1]), 0x40),
                     __byte_perm(ptx::to_int8(values[2]), ptx::to_int8(values[3]), 0x40), 0x5410);
}

// Makes y what a later kernel would read back.
template <class V>
__device__ __forceinline__ void as_stored(const Span<V>& span, DType dtype, typename V::Values& y) {
  if constexpr (std::is_same_v<typename V::Stream, BF16>) {
    // Paired with a zero, a bf16 needs no unpacking.
#pragma unroll
    for (int i = 0; i < V::kThreadCols; ++i) {
      std::uint32_t word;
      BF16::pack(0, y[i], &word);
      y[i] = __uint_as_float(word);
    }
  } else {
    round_to<typename V::Stream>(dtype, y);
  }
  if constexpr (V::kAccess != Access::aligned) span.clear_padding(y);  // The span may end within a piece.
}

// Also stores the scales that it finds, and raises amax.
template <class V, class RowMax>
__device__ __forceinline__ void own_scales(const QuantizeArgs& q, const Span<V>& span, char* scale_row,
                                           const typename V::Values& y, RowMax row_max,
                                           typename Blocks<V>::Scales& scales) {
  if (q.given) {
    if (q.amax != nullptr) raise_record(q.amax, Magnitudes<V>(span, y).of_thread());
    return fill_with(scales, *reinterpret_cast<const float*>(q.scale.data));
  }
  const Magnitudes<V> magnitudes(span, y);
  if (q.amax != nullptr) raise_record(q.amax, magnitudes.of_thread());
  if (q.per_row()) {
    fill_with(scales, find_scale(q, row_max(magnitudes.of_thread())));
    if (span.leads()) *reinterpret_cast<float*>(scale_row) = scales[0];
    return;
  }
#pragma unroll
  for (int set = 0; set < Blocks<V>::kSets; ++set) {
    const float most = magnitudes.of_group(1 << q.group_log2, set);
    scales[set] = find_scale(q, most);
    const unsigned col = Blocks<V>::own_col(span, set);
    const unsigned group = col >> q.group_log2;
    const bool exists = __float_as_uint(most) != __float_as_uint(Magnitudes<V>::kNone);
    if (exists && group << q.group_log2 == col) {
      *reinterpret_cast<float*>(scale_row + times(static_cast<typename V::Index>(group), q.scale.col_stride)) =
          scales[set];
    }
  }
}

// `y` comes from as_stored(), and is used up. `row_max(magnitude)` turns each thread's largest magnitude into the
// row's. Spans start on a group's edge.
template <class V, class RowMax>
__device__ __forceinline__ void quantize(const QuantizeArgs& q, const Span<V>& span, char* codes_row, char* scale_row,
                                         typename V::Values& y, RowMax row_max) {
  typename Blocks<V>::Scales scales;
  own_scales(q, span, scale_row, y, row_max, scales);
  divide_by<V>(scales, y);
  if (q.codes.dtype == DType::e4m3) {
    span.stage_codes([&](int i) { return four_fp8<__nv_fp8x4_e4m3>(&y[i]); });
  } else if (q.codes.dtype == DType::e5m2) {
    span.stage_codes([&](int i) { return four_fp8<__nv_fp8x4_e5m2>(&y[i]); });
  } else {
    span.stage_codes([&](int i) { return four_int8(&y[i]); });
  }
  span.store_staged_codes(q.codes, codes_row);
}

}  // namespace addnorm::detail
