// Element types, and their conversion between packed words and fp32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "addnorm/tensor.hpp"
#include "common/ptx.cuh"

namespace addnorm::detail {

inline constexpr unsigned kAllLanes = 0xffffffffU;

// The bits that an fp32 sum would round to: fp32 has over twice the precision, so rounding twice changes nothing.
template <class Pair, class Raw>
__device__ __forceinline__ std::uint32_t add_as(std::uint32_t a, std::uint32_t b) {
  Raw first, second;
  memcpy(&first, &a, sizeof a);
  memcpy(&second, &b, sizeof b);
  const Raw sum = __hadd2(Pair(first), Pair(second));
  memcpy(&a, &sum, sizeof sum);
  return a;
}

// Each type converts two neighbouring elements at a time, as the hardware does.
struct F32 {
  static constexpr int kBytes = 4;
  __device__ static float2 unpack(const std::uint32_t* words) {
    return {__uint_as_float(words[0]), __uint_as_float(words[1])};
  }
  __device__ static void pack(float low, float high, std::uint32_t* words) {
    words[0] = __float_as_uint(low);
    words[1] = __float_as_uint(high);
  }
};

struct F16 {
  static constexpr int kBytes = 2;
  __device__ static float2 unpack(const std::uint32_t* word) {
    __half2_raw pair;
    memcpy(&pair, word, sizeof pair);
    return __half22float2(pair);
  }
  __device__ static void pack(float low, float high, std::uint32_t* word) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    memcpy(word, &pair, sizeof pair);
  }
  __device__ static std::uint32_t add(std::uint32_t a, std::uint32_t b) { return add_as<__half2, __half2_raw>(a, b); }
};

struct BF16 {
  static constexpr int kBytes = 2;
  __device__ static float2 unpack(const std::uint32_t* word) { return ptx::unpack_bf16(*word); }
  __device__ static void pack(float low, float high, std::uint32_t* word) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    memcpy(word, &pair, sizeof pair);
  }
  __device__ static std::uint32_t add(std::uint32_t a, std::uint32_t b) {
    return add_as<__nv_bfloat162, __nv_bfloat162_raw>(a, b);
  }
};

// Any 8-bit code. It is only ever moved.
struct Code {
  static constexpr int kBytes = 1;
};

template <DType kType>
using Element = std::conditional_t<kType == DType::f32, F32, std::conditional_t<kType == DType::f16, F16, BF16>>;

// Types that are known only at run time.
struct AnyHalf {
  static constexpr int kBytes = 2;
};
template <class Half>
struct F32Or {
  static constexpr int kBytes = 4;  // At most.
};
using AnyType = F32Or<AnyHalf>;

// Calls `body` with the type, or with the part of a run-time one that has the size of `dtype`.
template <class T, class Body>
__device__ __forceinline__ void with_size(T type, DType /*dtype*/, Body body) {
  body(type);
}

template <class Half, class Body>
__device__ __forceinline__ void with_size(F32Or<Half> /*type*/, DType dtype, Body body) {
  dtype == DType::f32 ? body(F32{}) : body(Half{});
}

// Calls `body` with T, or if that is a run-time type with the one that `dtype` names.
template <class T, class Body>
__device__ __forceinline__ void with_type(DType dtype, Body body) {
  if constexpr (std::is_same_v<T, AnyHalf>) {
    dtype == DType::bf16 ? body(BF16{}) : body(F16{});
  } else if constexpr (std::is_same_v<T, AnyType>) {
    dtype == DType::f32 ? body(F32{}) : with_type<AnyHalf>(dtype, body);
  } else {
    with_size(T{}, dtype, body);
  }
}

template <class T>
__device__ __forceinline__ int bytes_of(DType dtype) {
  int bytes = 0;
  with_size(T{}, dtype, [&]<class Sized>(Sized) { bytes = Sized::kBytes; });
  return bytes;
}

// kCols consecutive elements, as they lie in memory.
template <class T, int kCols>
struct alignas(kCols* T::kBytes < 16 ? 8 : 16) Pack {
  static constexpr int kWords = kCols * T::kBytes / 4;
  std::uint32_t words[kWords];

  __device__ __forceinline__ static Pack of(const float* values) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kCols; i += 2) T::pack(values[i], values[i + 1], &pack.words[i * T::kBytes / 4]);
    return pack;
  }

  // The same bits as another type of this size.
  template <class U>
  [[nodiscard]] __device__ __forceinline__ Pack<U, kCols> as() const {
    Pack<U, kCols> pack;
#pragma unroll
    for (int i = 0; i < kWords; ++i) pack.words[i] = words[i];
    return pack;
  }

  // Calls use(first + i, element i).
  template <class Use>
  __device__ __forceinline__ void unpack(int first, Use use) const {
#pragma unroll
    for (int i = 0; i < kCols; i += 2) {
      const float2 pair = T::unpack(&words[i * T::kBytes / 4]);
      use(first + i, pair.x);
      use(first + i + 1, pair.y);
    }
  }

  __device__ __forceinline__ void operator+=(const Pack& other) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = T::add(words[i], other.words[i]);
  }

  __device__ __forceinline__ static Pack load(const char* aligned) { return *reinterpret_cast<const Pack*>(aligned); }
  __device__ __forceinline__ void store(char* aligned) const { *reinterpret_cast<Pack*>(aligned) = *this; }

  // The pack that starts `shift` % 4 bytes into these words.
  __device__ __forceinline__ static Pack funnel(const std::uint32_t* window, int shift) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      pack.words[i] = T::kBytes == 4 ? window[i] : __funnelshift_r(window[i], window[i + 1], shift * 8);
    }
    return pack;
  }

  // Loads from `shift` % 8 bytes past a multiple of 8, touching up to 8 bytes beyond the pack. Registers cannot be
  // indexed, so the caller says whether those hold a whole word.
  template <int kWordShift>
  __device__ __forceinline__ static Pack load_shifted(const char* aligned, int shift) {
    std::uint32_t window[kWords + 2];
#pragma unroll
    for (int i = 0; i < kWords + 2; i += 2) {
      const uint2 pair = reinterpret_cast<const uint2*>(aligned)[i / 2];
      window[i] = pair.x;
      window[i + 1] = pair.y;
    }
    return funnel(window + kWordShift, shift);
  }

  // Loads from `shift` % 4 bytes past the word `first`. The pack ends in the word `last`.
  __device__ __forceinline__ static Pack load_by_words(const char* first, const char* last, int shift) {
    std::uint32_t window[kWords + 1];
#pragma unroll
    for (int i = 0; i < kWords; ++i) window[i] = reinterpret_cast<const std::uint32_t*>(first)[i];
    window[kWords] = *reinterpret_cast<const std::uint32_t*>(last);
    return funnel(window, shift);
  }

  // Calls `body` with load(at), which gives the pack at `aligned` + `shift` + at in shared memory. The shift is below
  // 16, and `at` keeps the alignment. Without kOneShift, whole warps call this together, and go word by word rather
  // than take every branch in turn.
  template <bool kOneShift = true, class Body>
  __device__ __forceinline__ static void with_loader(int shift, const char* aligned, Body body) {
    const bool shifted = kOneShift ? shift != 0 : __any_sync(kAllLanes, shift != 0);
    if (!shifted) return body([=](int at) { return load(aligned + at); });
    const char* from = ptx::keep(aligned + (shift & (kOneShift ? 8 : 12)));
    if constexpr (!kOneShift) {
      const char* last = ptx::keep(aligned + ((shift + 4 * kWords - 1) & -4));
      body([=](int at) { return load_by_words(from + at, last + at, shift); });
    } else if ((shift & 4) == 0) {
      body([=](int at) { return load_shifted<0>(from + at, shift); });
    } else {
      body([=](int at) { return load_shifted<1>(from + at, shift); });
    }
  }
};

__device__ __forceinline__ float load_scalar(DType dtype, const char* address) {
  if (dtype == DType::f32) return *reinterpret_cast<const float*>(address);
  const std::uint32_t word = *reinterpret_cast<const std::uint16_t*>(address);
  return dtype == DType::f16 ? F16::unpack(&word).x : BF16::unpack(&word).x;
}

// These take an index: with a range-for, nvcc puts a wide thread's values in local memory.
template <int kCount>
__device__ __forceinline__ void fill_with(float (&values)[kCount], float value) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = value;
}

template <int kCount>
__device__ __forceinline__ void multiply(float (&values)[kCount], float factor) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] *= factor;
}

// Rounds each value to the nearest one of the type.
template <class T, int kCount>
__device__ __forceinline__ void round_to(DType dtype, float (&values)[kCount]) {
  with_type<T>(dtype, [&]<class U>(U) {
    Pack<U, kCount>::of(values).unpack(0, [&](int i, float rounded) { values[i] = rounded; });
  });
}

}  // namespace addnorm::detail
