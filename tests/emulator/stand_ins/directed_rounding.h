// The intrinsics that round towards an infinity.
#pragma once

#include <math.h>

inline float __fmaf_rd(float a, float b, float c) {
  const double product = double{a} * b;  // Exact, and so is sum + error.
  const double sum = product + c;
  if (sum == 0) return static_cast<float>(-(-product - c));  // Opposite terms give -0.
  const double error = (product - (sum - (sum - product))) + (c - (sum - product));
  const auto nearest = static_cast<float>(sum);
  return nearest > sum || (nearest == sum && error < 0) ? nextafterf(nearest, -INFINITY) : nearest;
}

inline float __fmaf_ru(float a, float b, float c) { return -__fmaf_rd(-a, b, -c); }
inline float __fsub_rd(float a, float b) { return __fmaf_rd(a, 1, -b); }
