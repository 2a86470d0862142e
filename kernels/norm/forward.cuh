// The stages of the forward pass on one span:
//   sum = residual_scale * residual + gate * dropout(x + x_bias);   y = normalize(sum) * weight + bias.
// The plain kernels know only sum = x + residual, and no quantised output.
#pragma once

#include <cuda_runtime.h>

#include "common/index.cuh"
#include "common/quantize.cuh"
#include "common/span.cuh"
#include "norm/dropout.cuh"
#include "norm/launch.hpp"
#include "norm/statistics.cuh"

namespace addnorm::detail {

template <class V>
using Row = RowIndex<typename V::Index>;

template <class V, class Args>
__device__ __forceinline__ void fetch_sum(const Args& a, const Row<V>& row, const Span<V>& span) {
  if (!kFused<Args> || a.x.data != nullptr) span.fetch(a.x, row.in(a.x));
  if (a.residual.data != nullptr) span.fetch(a.residual, row.in(a.residual));
}

// gate * dropout(x + x_bias)
template <class V>
__device__ __forceinline__ void read_branch(const FusedForwardArgs& a, const Row<V>& row, const Span<V>& span,
                                            typename V::Values& values) {
  const float row_gate = a.row_gate && span.has_cols() ? load_scalar(a.gate.dtype, row.in(a.gate)) : 0.0F;
  await_fetches();
  if (a.x.data != nullptr) {
    span.read(a.x, row.in(a.x), [&](int i, float x) { values[i] = x; });
  } else {
    fill_with(values, static_cast<float>(ptx::keep(1)));  // A constant would be hoisted into the other branch too.
  }
  if (a.x_bias.data != nullptr) {
    span.read(span.locate(a.x_bias, row.in(a.x_bias)), [&](int i, float bias) { values[i] += bias; });
  }
  if (a.dropout.threshold != 0) drop(a.dropout, first_group(a.dropout.rng, row), span, values);
  if (a.row_gate) {
    multiply(values, row_gate);
  } else if (a.gate.data != nullptr) {
    span.read(span.locate(a.gate, row.in(a.gate)), [&](int i, float gate) { values[i] *= gate; });
  }
}

// The sum, before it is rounded.
template <class V, class Args>
__device__ __forceinline__ void add_terms(const Args& a, const Row<V>& row, const Span<V>& span,
                                          typename V::Values& sum) {
  if constexpr (kFused<Args>) {
    read_branch(a, row, span, sum);
  } else {
    await_fetches();
    span.read(a.x, row.in(a.x), [&](int i, float x) { sum[i] = x; });
  }
  if (a.residual.data == nullptr) return;
  span.read(a.residual, row.in(a.residual), [&](int i, float residual) {
    if constexpr (kFused<Args>) {
      sum[i] = fmaf(a.residual_scale, residual, sum[i]);
    } else {
      sum[i] += residual;
    }
  });
}

// In a plain 16-bit kernel, only an add of two streams needs rounding.
template <class Args>
__device__ __forceinline__ bool rounds_terms(const Args& a) {
  return kFused<Args> && a.sum_rounding != DType::f32;
}

// The sum as the statistics see it. If `stores`, this also begins its store.
template <class V, class Args>
__device__ __forceinline__ void read_sum(const Args& a, const Row<V>& row, const Span<V>& span, bool stores,
                                         typename V::Values& sum) {
  using T = typename V::Stream;
  const auto begin_store = [&](auto pack_of) {
    if (stores && a.sum.data != nullptr) span.begin_store(a.sum, row.in(a.sum), a.sum.slot, pack_of);
  };
  ptx::commit_copies();
  if constexpr (T::kBytes == 2) {
    // Packing rounds, so the same packs serve the store and the statistics.
    using P = Pack<T, V::kPackCols>;
    P packs[V::kThreadCols / V::kPackCols];
    const auto pack = [&](int i) -> P& { return packs[i / V::kPackCols]; };
    if (a.rounded_add) {
      await_fetches();
      span.read_packs(a.x, row.in(a.x), [&](int i, const P& x) { pack(i) = x; });
      span.read_packs(a.residual, row.in(a.residual), [&](int i, const P& residual) { pack(i) += residual; });
    } else {
      add_terms(a, row, span, sum);
      if (!rounds_terms(a)) return begin_store(span.packs_of(sum));
#pragma unroll
      for (int i = 0; i < V::kThreadCols; i += V::kPackCols) pack(i) = P::of(&sum[i]);
    }
    begin_store([&](T, int i) { return pack(i); });
#pragma unroll
    for (int i = 0; i < V::kThreadCols; i += V::kPackCols)
      pack(i).unpack(i, [&](int k, float value) { sum[k] = value; });
  } else {
    add_terms(a, row, span, sum);
    if (a.sum_rounding != DType::f32) round_to<T>(a.sum_rounding, sum);
    begin_store(span.packs_of(sum));
  }
}

template <class V>
__device__ __forceinline__ void save_statistics(const ForwardArgs& a, const Row<V>& row, const Normalizer& normalizer) {
  if (a.mean.data != nullptr) *reinterpret_cast<float*>(row.in(a.mean)) = normalizer.row_mean();
  if (a.rstd.data != nullptr) *reinterpret_cast<float*>(row.in(a.rstd)) = normalizer.rstd;
}

// Turns the sum into y.
template <class V>
__device__ __forceinline__ void apply_norm(const ForwardArgs& a, const Row<V>& row, const Span<V>& span,
                                           const Normalizer& normalizer, typename V::Values& y) {
  normalizer.apply(y);
  if (a.round_normalized) round_to<typename V::Stream>(a.y.dtype, y);
  if (a.weight.data != nullptr) {
    const auto source = span.locate(a.weight, row.in(a.weight));
    if (a.zero_centered_weight) {
      span.read(source, [&](int i, float weight) { y[i] *= 1 + weight; });
    } else {
      span.read(source, [&](int i, float weight) { y[i] *= weight; });
    }
  }
  if (a.round_weighted) round_to<typename V::Stream>(a.y.dtype, y);
  if (a.bias.data != nullptr) span.read(span.locate(a.bias, row.in(a.bias)), [&](int i, float bias) { y[i] += bias; });
}

// `row_max` is as in quantize().
template <class V, class Args, class RowMax>
__device__ __forceinline__ void store_outputs(const Args& a, const Row<V>& row, const Span<V>& span,
                                              typename V::Values& y, RowMax row_max) {
  if (!kFused<Args> || a.y.data != nullptr) span.store(a.y, row.in(a.y), y);
  // Only now, because the sum may be in place of the weight or the bias.
  if (a.sum.data != nullptr) span.end_store(a.sum, row.in(a.sum), a.sum.slot);
  if constexpr (kFused<Args>) {
    const QuantizeArgs& q = a.quantization;
    if (q.codes.data == nullptr) return;
    as_stored(span, a.y.dtype, y);
    quantize(q, span, row.in(q.codes), row.in(q.scale), y, row_max);
  }
}

}  // namespace addnorm::detail
