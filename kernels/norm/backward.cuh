// The stages of the backward pass. With n = normalize(sum) and g = dy * weight:
//   d = rstd * (g - mean(g) - n * mean(g * n)) + dsum;   dweight = sum(dy * n);   dbias = sum(dy).
// RMSNorm leaves out mean(g). In the plain kernels, d is dx.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "common/index.cuh"
#include "common/span.cuh"
#include "norm/launch.hpp"
#include "norm/statistics.cuh"

namespace addnorm::detail {

// With the axis that it walks, a lean kernel has two row axes, as in forward.
template <class V>
using Group = RowIndex<typename V::Index, V::kAccess == Access::general ? kRowAxes : 1>;

// One row of one group.
template <class V>
struct GroupRow {
  const Group<V>& group;
  typename V::Index row;

  [[nodiscard]] __device__ __forceinline__ char* in(const Operand& operand) const {
    return group.in(operand) + times(row, operand.step);
  }
};

// Everything that couples a row's columns.
struct alignas(kChunkBytes) RowSums {
  Normalizer normalizer;
  float mean_g;
  float mean_gn;

  __device__ __forceinline__ void set_means(const NormSpec& spec, float2 sums) {
    mean_g = spec.centered ? sums.x * spec.inverse_cols : 0.0F;
    mean_gn = sums.y * spec.inverse_cols;
  }
};
static_assert(sizeof(RowSums) == kRowSumsBytes);

struct SavedStatistics {
  float mean;
  float rstd;
};

// Reads a group's saved statistics: a span's first lane the means, its second the rstds. Absent ones read as 0 and 1.
template <class V>
class StatisticsReader {
  using Index = typename V::Index;

 public:
  __device__ __forceinline__ StatisticsReader(const BackwardArgs& a, const Group<V>& group) {
    const Operand& operand = lane() == 0 ? a.mean : a.rstd;
    first_ = group.in(operand);
    step_ = operand.step;
    rows_ = lane() < 2 && operand.data != nullptr ? static_cast<Index>(a.group_rows.value) : 0;
    if constexpr (sizeof(Index) == sizeof(int)) rows_ = ptx::keep(rows_);
  }

  // Apart from share(), so that it can start a row ahead.
  [[nodiscard]] __device__ __forceinline__ float load(Index row) const {
    return row < rows_ ? *reinterpret_cast<const float*>(first_ + times(row, step_)) : lane() == 0 ? 0.0F : 1.0F;
  }

  __device__ __forceinline__ static SavedStatistics share(float loaded) {
    return {__shfl_sync(kAllLanes, loaded, 0, V::kLanes), __shfl_sync(kAllLanes, loaded, 1, V::kLanes)};
  }

 private:
  __device__ __forceinline__ static unsigned lane() { return threadIdx.x % V::kLanes; }

  const char* first_;
  Stride step_;
  Index rows_;
};

// The saved statistics serve as they are unless the mean is so far out that its rounding would show, or the row is near
// an end of fp32's range. Returns whether the warp had to measure a row instead.
template <class TeamT, class RowMoments>
__device__ __forceinline__ bool find_normalizer(const BackwardArgs& a, const SavedStatistics& saved, TeamT& team,
                                                RowMoments row_moments, Normalizer& normalizer) {
  const bool usable =
      a.saved_statistics && fabsf(saved.mean) * saved.rstd <= 4 && saved.rstd > 0x1p-60F && saved.rstd < 0x1p60F;
  normalizer = {{}, saved.mean, saved.rstd, saved.rstd};
  if (!__any_sync(kAllLanes, !usable)) return false;

  const Normalizer measured = measure(a.spec, team, row_moments);
  if (usable) return true;
  normalizer = measured;
  // Only the centre was in doubt: forward's rstd stands, whatever eps this call was given.
  if (a.rstd.data != nullptr && measured.frame.scale == 1) normalizer.factor = normalizer.rstd = saved.rstd;
  return true;
}

// `offset` + the parameter. `scratch` is as in Span::locate().
template <class V>
__device__ __forceinline__ void read_parameter(const Operand& parameter, float offset, const GroupRow<V>& row,
                                               const Span<V>& span, int scratch, typename V::Values& values) {
  if (parameter.data == nullptr) return fill_with(values, 1);
  span.read(span.locate(parameter, row.in(parameter), scratch),
            [&](int i, float value) { values[i] = offset + value; });
}

inline constexpr float kNoOffset = -0.0F;  // Adding it changes no bit.

__device__ __forceinline__ float weight_offset(const BackwardArgs& a) {
  return a.zero_centered_weight ? 1.0F : kNoOffset;
}

// Normalises in place. After a measurement the padding, which counts as zeros, may be out of range.
template <class V>
__device__ __forceinline__ void normalize(const Span<V>& span, const Normalizer& normalizer, bool measured,
                                          typename V::Values& values) {
  normalizer.apply(values);
  if (measured) span.clear_padding(values);
}

__device__ __forceinline__ void add_gradient_terms(float g, float n, float2& sums) {
  sums = {sums.x + g, fmaf(g, n, sums.y)};
}

// A full-size parameter gradient sums over no rows, so it leaves with each row.
template <class V>
__device__ __forceinline__ void flush(const BackwardArgs& a, const Operand& gradient, const GroupRow<V>& row,
                                      const Span<V>& span, typename V::Values& sums) {
  if (gradient.data == nullptr) return;
  if (a.accumulate) span.read(span.locate(gradient, row.in(gradient)), [&](int i, float old) { sums[i] += old; });
  span.store(gradient, row.in(gradient), sums);
  fill_with(sums, 0);
}

// A thread's columns of the norm's parameter gradients, summed over its rows so far.
template <class V>
struct Columns {
  typename V::Values dweight{};
  typename V::Values dbias{};
};

// d for one row, whose sum, dy and dsum lie in `span`'s slots and whose weight is parked in `home`'s. `known` is null
// unless the row is streamed.
template <class V>
__device__ __forceinline__ void through_norm(const BackwardArgs& a, const GroupRow<V>& row, const Span<V>& home,
                                             const Span<V>& span, const SavedStatistics& saved, const RowSums* known,
                                             Team<V::kLanes, true>& team, Columns<V>& columns, typename V::Values& d) {
  typename V::Values n;
  span.read(a.sum, row.in(a.sum), [&](int i, float sum) { n[i] = sum; });
  RowSums whole;
  bool measured = true;
  if (known != nullptr) {
    whole = *known;
  } else {
    measured = find_normalizer(
        a, saved, team, [&](const Frame& frame) { return moments(span, n, frame); }, whole.normalizer);
  }
  normalize(span, whole.normalizer, measured, n);

  typename V::Values& g = d;
  home.unpark(a.weight_slot, g);
  float2 sums{0, 0};
  span.read(a.dy, row.in(a.dy), [&](int i, float dy) {
    columns.dbias[i] += dy;
    columns.dweight[i] = fmaf(dy, n[i], columns.dweight[i]);
    g[i] *= dy;
    add_gradient_terms(g[i], n[i], sums);
  });
  if (known == nullptr) whole.set_means(a.spec, team.sum(sums));

#pragma unroll
  for (int i = 0; i < V::kThreadCols; ++i) d[i] = fmaf(n[i], -whole.mean_gn, g[i] - whole.mean_g);
  float rstd = whole.normalizer.rstd;
  if (rstd > FLT_MAX) [[unlikely]] {  // Its two factors may be in range, and d too.
    multiply(d, whole.normalizer.factor);
    rstd = whole.normalizer.frame.scale;
  }
  if (a.dsum.data != nullptr) {
    span.template read<false>(a.dsum, row.in(a.dsum), [&](int i, float dsum) { d[i] = fmaf(d[i], rstd, dsum); });
  } else {
    multiply(d, rstd);
  }
}

}  // namespace addnorm::detail
