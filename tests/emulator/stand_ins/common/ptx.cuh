// Stands in for kernels/common/ptx.cuh, which says what each function means.
#pragma once

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>

namespace addnorm::ptx {

using Mailbox = std::uint64_t;

using emulator::cluster_arrive;
using emulator::cluster_wait;
using emulator::commit_copies;
using emulator::expect_bytes;
using emulator::init_mailbox;
using emulator::send;
using emulator::shared_memory;
using emulator::sync_named;
using emulator::wait_for_previous_kernel;
using emulator::wait_mailbox;

inline std::uint64_t multiply_wide(std::uint32_t a, std::uint32_t b) { return std::uint64_t{a} * b; }

inline int keep(int value) { return value; }
inline char* keep(const char* shared) { return const_cast<char*>(shared); }

inline const char* align_down(const char* global) { return global - reinterpret_cast<std::uintptr_t>(global) % 16; }

inline float2 unpack_bf16(std::uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
}

// As wrong as the hardware may be, up or down by a hash of the argument. A reverse run takes the other direction.
inline float approximate(float argument, double exact, unsigned ulps) {
  const auto rounded = static_cast<float>(exact);
  if (std::abs(rounded) < 0x1p-126F) return rounded * 0;
  if (rounded == exact || !std::isfinite(rounded)) return rounded;
  const bool up =
      (__float_as_uint(argument) * 0x9e3779b1U >> 31 != 0) != (emulator::order() == emulator::Order::reverse);
  return __uint_as_float(__float_as_uint(rounded) + (up ? ulps : -ulps));
}

inline float fast_exp2(float x) { return approximate(x, std::exp2(double{x}), 2); }
inline float fast_reciprocal(float x) { return approximate(x, 1 / double{std::abs(x) < 0x1p-126F ? x * 0 : x}, 1); }
inline float fast_log2(float x) { return log2f(x); }
inline float fast_sqrt(float x) { return sqrtf(x); }
inline float fast_sin(float x) { return sinf(x); }
inline float fast_cos(float x) { return cosf(x); }

inline float min_or_nan(float a, float b) { return std::isnan(a) || a < b || (a == b && std::signbit(a)) ? a : b; }
inline float max_or_nan(float a, float b) { return -min_or_nan(-a, -b); }

inline std::uint32_t to_int8(float x) { return std::isnan(x) ? 0 : std::lrint(std::fmax(-128, std::fmin(x, 127))); }

template <bool kReused>
void copy_async(void* shared, const void* global, int bytes) {
  emulator::copy_async(shared, global, bytes);
}

template <int kPending>
void wait_copies() {
  emulator::wait_copies(kPending);
}

// A read, so that a sanitizer checks the address.
inline void prefetch_to_l2(const void* global) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char*>(global);
}
inline void let_next_kernel_start() {}

}  // namespace addnorm::ptx
