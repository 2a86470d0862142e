// The arithmetic that the kernels share, so that all give y the same bits.
#pragma once

#include <cuda_runtime.h>

#include <cfloat>
#include <cmath>

#include "activation/functions.cuh"
#include "activation/launch.hpp"
#include "activation/walk.cuh"

namespace addnorm::detail::activations {

using Values = float[kThreadCols];

__device__ __forceinline__ bool in_range(float value) { return fabsf(value) <= FLT_MAX; }

// value = fn(x), as the gate sees it. The branch before each batch keeps the compiler from starting on all values at
// once, which would take every register.
template <class V, class Args>
__device__ __forceinline__ void evaluate(const Args& a, const typename V::Values& x, typename V::Values& value) {
#pragma unroll
  for (int first = 0; first < V::kThreadCols; first += kThreadCols) {
    with_function<typename V::Stream>(a.fn, a.value_type, [&]<class Fn>(Fn) {
#pragma unroll
      for (int i = first; i < first + kThreadCols; ++i) value[i] = Fn::value(x[i]);
    });
  }
  if (!a.round_before_gate) return;
  // Only a bias or a square can take the value out of x's own range.
  if (V::kAccess != Access::general && a.bias.data == nullptr && !holds_back(a.fn)) {
    return round_to<typename V::Stream>(a.value_type, value);
  }
  with_type<typename V::Stream>(a.value_type, [&]<class T>(T) {
    Pack<T, V::kThreadCols>::of(value).unpack(0, [&](int i, float rounded) {
      if (in_range(rounded)) value[i] = rounded;
    });
  });
}

// Completes products that have fn's value or slope at x among their factors.
template <int kCount>
__device__ __forceinline__ void complete(Activation fn, const float (&x)[kCount], float (&products)[kCount]) {
  if (!holds_back(fn)) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i) products[i] *= ReluSquared::held_back(x[i]);
}

// The stage through which a walker's y leaves.
template <class V>
__device__ __forceinline__ void emit_y(const ForwardArgs& a, const Row<V>& row, const Track& target, const Values& x,
                                       const Values& value, const Values& up) {
  Values y;
#pragma unroll
  for (int i = 0; i < kThreadCols; ++i) y[i] = value[i];
  if (a.up.data != nullptr) {
#pragma unroll
    for (int i = 0; i < kThreadCols; ++i) y[i] *= up[i];
  }
  complete(a.fn, x, y);
  row.store(target, y);
}

}  // namespace addnorm::detail::activations
