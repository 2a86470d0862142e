// The activations: each is a value and a slope, in fp32. All pass a NaN on, and give their limits at the infinities.
#pragma once

#include <cuda_runtime.h>

#include <cfloat>
#include <cmath>
#include <numbers>

#include "addnorm/activation.hpp"
#include "common/element.cuh"
#include "common/ptx.cuh"

namespace addnorm::detail::activations {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// constant + t * (the next + t * ...).
template <class... Floats>
__device__ __forceinline__ float polynomial([[maybe_unused]] float t, float constant, Floats... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return constant;
  } else {
    return fmaf(polynomial(t, higher...), t, constant);
  }
}

// 1 / (1 + 2^exponent).
__device__ __forceinline__ float logistic(float exponent) { return ptx::fast_reciprocal(1 + ptx::fast_exp2(exponent)); }

// x * F(x), for a distribution F that is symmetric about 0. That is relu(x) - t * F(-t) with t = |x|, so only the lower
// tail is computed, where nothing cancels. Tail gives mass(t) = F(-t), the slope at -t, and a t at which both are 0.
template <class Tail>
struct SelfWeighted {
  __device__ __forceinline__ static float value(float x) {
    const float t = ptx::min_or_nan(fabsf(x), Tail::kEnd);
    return fmaf(-t, Tail::mass(t), ptx::max_or_nan(x, -0.0F));
  }
  __device__ __forceinline__ static float slope(float x) {
    const float lower = Tail::slope(ptx::min_or_nan(fabsf(x), Tail::kEnd));
    return x < 0 ? lower : 1 - lower;
  }
};

// Phi(-t) = 2^P(t), and the slope is (its root - t) * 2^Q(t). P and Q are minimax fits on [0, 14], weighted to be
// tightest up to t = 5 and to fall below -126 at the end. fp32 results need more terms than 16-bit ones.
template <bool kForF32>
struct NormalTail {
  static constexpr float kEnd = 14;
  static constexpr float kSlopeRoot = 0.75179154F;

  __device__ __forceinline__ static float mass(float t) {
    if constexpr (kForF32) {
      return ptx::fast_exp2(polynomial(t, -1.0F, -1.1511048F, -4.5921716e-1F, -5.2443374e-2F, 6.9298563e-3F,
                                       3.809396e-5F, -3.1551873e-4F, 9.497419e-5F, -1.6628344e-5F, 1.8946789e-6F,
                                       -1.3753576e-7F, 5.7464193e-9F, -1.0431625e-10F));
    } else {
      return ptx::fast_exp2(polynomial(t, -1.0F, -1.1511647F, -4.5877972e-1F, -5.3528003e-2F, 8.231916e-3F,
                                       -8.4236806e-4F, 4.802854e-5F, -1.0404775e-6F));
    }
  }
  __device__ __forceinline__ static float slope(float t) { return (kSlopeRoot - t) * ptx::fast_exp2(q(t)); }

  __device__ __forceinline__ static float q(float t) {
    if constexpr (kForF32) {
      return polynomial(t, -5.884045e-1F, -3.8320333e-1F, -5.6055915e-1F, -5.5180047e-2F, 1.5256064e-2F, -3.254721e-3F,
                        4.91171e-4F, -4.138953e-5F, -7.4323776e-7F, 6.7817416e-7F, -8.223245e-8F, 4.5674398e-9F,
                        -1.0001746e-10F);
    } else {
      return polynomial(t, -5.8840734e-1F, -3.831122e-1F, -5.6105274e-1F, -5.416763e-2F, 1.4248899e-2F, -2.7206205e-3F,
                        3.4142027e-4F, -2.4185894e-5F, 6.9409236e-7F);
    }
  }
};

// The same where mass() is a logistic, and so holds for negative t too. That spares the value an instruction.
template <class Tail>
struct LogisticWeighted : SelfWeighted<Tail> {
  __device__ __forceinline__ static float value(float x) {
    const float bounded = ptx::max_or_nan(x, -Tail::kEnd);
    return bounded * Tail::mass(-bounded);
  }
};

// (1 + tanh(u)) / 2 = sigmoid(2u), with 2u = kLinear * x + kCubic * x^3.
struct TanhTail {
  static constexpr float kEnd = 11;
  static constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715 * kLinear;

  __device__ __forceinline__ static float mass(float t) {
    return logistic(t * polynomial(t * t, float{kLinear * std::numbers::log2e}, float{kCubic * std::numbers::log2e}));
  }
  __device__ __forceinline__ static float slope(float t) {
    const float below = mass(t);
    return below * fmaf(t * polynomial(t * t, float{kLinear}, float{3 * kCubic}), below - 1, 1);
  }
};

struct LogisticTail {
  static constexpr float kEnd = 90;

  __device__ __forceinline__ static float mass(float t) { return logistic(t * kLog2E); }
  __device__ __forceinline__ static float slope(float t) {
    const float below = mass(t);
    return below * fmaf(t, below - 1, 1);
  }
};

struct Sigmoid {
  __device__ __forceinline__ static float value(float x) { return logistic(x * -kLog2E); }
  __device__ __forceinline__ static float slope(float x) {
    const float below = value(-fabsf(x));
    return fmaf(-below, below, below);
  }
};

struct Tanh {
  // Near 0 the difference would cancel, so a minimax fit takes over.
  __device__ __forceinline__ static float value(float x) {
    const float near = x * polynomial(x * x, 1.0F, -0.33331412F, 0.13266365F, -0.047217786F);
    const float far = fmaf(-2, logistic(x * (2 * kLog2E)), 1);
    return fabsf(x) < 0.42F ? near : far;
  }
  __device__ __forceinline__ static float slope(float x) { return 4 * Sigmoid::slope(2 * x); }
};

struct Relu {
  __device__ __forceinline__ static float value(float x) { return ptx::max_or_nan(x, 0); }
  __device__ __forceinline__ static float slope(float x) {
    const float zero_or_nan = value(x);
    return x > 0 ? 1 : zero_or_nan;
  }
};

// Where the square would overflow, value and slope hold one factor x back until the other factors are in: those may
// be small, or 0.
struct ReluSquared {
  __device__ __forceinline__ static float held_back(float x) { return x < 0x1p64F ? 1 : x; }
  __device__ __forceinline__ static float rest(float x) { return x >= 0x1p64F ? 1 : Relu::value(x); }

  __device__ __forceinline__ static float value(float x) { return Relu::value(x) * rest(x); }
  __device__ __forceinline__ static float slope(float x) { return 2 * rest(x); }
};

// Calls `body` with the functor for `fn`, accurate enough for results of type T, or `dtype` if T leaves that open.
template <class T, class Body>
__device__ __forceinline__ void with_function(Activation fn, DType dtype, Body body) {
  switch (fn) {
    case Activation::gelu:
      if (bytes_of<T>(dtype) == F32::kBytes) return body(SelfWeighted<NormalTail<true>>{});
      return body(SelfWeighted<NormalTail<false>>{});
    case Activation::gelu_tanh:
      return body(LogisticWeighted<TanhTail>{});
    case Activation::tanh:
      return body(Tanh{});
    case Activation::sigmoid:
      return body(Sigmoid{});
    case Activation::relu:
      return body(Relu{});
    case Activation::relu_squared:
      return body(ReluSquared{});
    default:
      return body(LogisticWeighted<LogisticTail>{});
  }
}

}  // namespace addnorm::detail::activations
