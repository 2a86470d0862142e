// What nvcc gives a kernel source. The types and the empty __host__, __device__ and __global__ are the toolkit's own.
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>
#include <vector_functions.h>

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "device_atomic_functions.h"
#include "directed_rounding.h"
#include "emulator/device.hpp"

#undef __forceinline__
#define __forceinline__ inline  // Forcing it would multiply the compile time.
#define __launch_bounds__(...)

inline void __syncthreads() { emulator::sync_block(); }
inline void __syncwarp(unsigned mask = ~0U) { emulator::exchange(emulator::Collective::sync, mask, 0); }

inline int __any_sync(unsigned mask, int predicate) {
  return emulator::exchange(emulator::Collective::vote, mask, predicate) != emulator::Lanes{};
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = emulator::kWarpSize) {
  const auto& values = emulator::exchange(emulator::Collective::shuffle, mask, std::bit_cast<std::uint32_t>(value));
  return std::bit_cast<T>(values[(emulator::lane() & -width) | (source & (width - 1))]);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, emulator::lane() ^ distance);
}

inline int __reduce_max_sync(unsigned mask, int value) {
  for (const std::uint32_t other : emulator::exchange(emulator::Collective::reduce, mask, value)) {
    if (static_cast<int>(other) > value) value = static_cast<int>(other);
  }
  return value;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((std::uint64_t{high} << 32 | low) >> (selectors >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}

inline unsigned __vibmax_u16x2(unsigned a, unsigned b, bool* a_has_high, bool* a_has_low) {
  *a_has_high = a >> 16 >= b >> 16;
  *a_has_low = (a & 0xffffU) >= (b & 0xffffU);
  return ((*a_has_high ? a : b) & 0xffff0000U) | ((*a_has_low ? a : b) & 0xffffU);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> shift % 32);
}

inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(std::uint64_t{a} * b >> 32); }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned long long>(static_cast<__uint128_t>(a) * b >> 64);
}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return std::countl_zero(static_cast<unsigned>(bits)); }
inline float __saturatef(float value) { return value > 0 ? fminf(value, 1) : 0; }
inline float rsqrtf(float value) noexcept { return static_cast<float>(1 / sqrt(double{value})); }

// Newton's method, which closes in from the side of 0 because erf is concave.
inline float erfinvf(float value) {
  double x = 0;
  for (double step = 1; fabs(step) > 1e-6 * fabs(x); x += step) step = (value - erf(x)) * exp(x * x) / M_2_SQRTPI;
  return static_cast<float>(x);
}

template <std::integral A, std::integral B, class Common = std::common_type_t<A, B>>
Common min(A a, B b) {
  return Common(a) < Common(b) ? a : b;
}

template <std::integral A, std::integral B, class Common = std::common_type_t<A, B>>
Common max(A a, B b) {
  return Common(a) < Common(b) ? b : a;
}

template <class... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)(Parameters...)) {
  return cudaFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}

template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}

template <class... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               std::type_identity_t<Parameters>... arguments) {
  return emulator::launch(*config, reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); });
}
