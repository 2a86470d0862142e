// The elements that a thread takes at a time, and the comparisons that are made on all of them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "common/element.cuh"
#include "common/ptx.cuh"
#include "stats/pieces.cuh"

namespace addnorm::detail::stats {

struct Range {
  float min;
  float max;

  [[nodiscard]] __device__ __forceinline__ Range joined(Range other) const {
    return {fminf(min, other.min), fmaxf(max, other.max)};
  }

  [[nodiscard]] __device__ __forceinline__ float largest_size() const { return fmaxf(-min, max); }

  // False if an element is not finite, or so large that a Pair may have taken it for that.
  [[nodiscard]] __device__ __forceinline__ bool is_reliable() const { return largest_size() < 0x1p120F; }
};

// Two neighbouring elements, and how they are compared. 16-bit ones take one instruction for both. bf16 goes through
// the fp16 instructions too, which every GPU has: both types order their bits alike. It then looks infinite at
// 2^121, and like a NaN above.
template <class T>
struct Pair {
  __half2 bits;

  __device__ __forceinline__ static Pair at(const std::uint32_t* word) {
    __half2_raw raw;
    memcpy(&raw, word, sizeof raw);
    return {raw};
  }

  // An element exceeds the limit just if it exceeds the last value of its type that does not.
  __device__ __forceinline__ static Pair limit(float value) {
    const std::uint32_t bits = __float_as_uint(value);
    const std::uint32_t cut =
        std::is_same_v<T, F16> ? __half_raw(__float2half_rd(value)).x : (value < 0 ? bits + 0xffff : bits) >> 16;
    // Past fp16's infinity, bf16's bits would be unordered.
    const std::uint32_t word = ptx::keep(static_cast<int>(((cut & 0x8000) | min(cut & 0x7fff, 0x7c00U)) * 0x10001));
    return at(&word);
  }

  [[nodiscard]] __device__ __forceinline__ float2 values() const {
    const __half2_raw raw = bits;
    std::uint32_t word;
    memcpy(&word, &raw, sizeof word);
    return T::unpack(&word);
  }

  [[nodiscard]] __device__ __forceinline__ Pair size() const { return {__habs2(bits)}; }
  [[nodiscard]] __device__ __forceinline__ Pair swapped() const { return {__lowhigh2highlow(bits)}; }
  [[nodiscard]] __device__ __forceinline__ Pair least(Pair other) const { return {__hmin2_nan(bits, other.bits)}; }
  [[nodiscard]] __device__ __forceinline__ Pair most(Pair other) const { return {__hmax2_nan(bits, other.bits)}; }

  // Terms of a sum that total() turns into a count. A half that passes gives 0xffff, and taking those masks away leaves
  // low + 2^16 * (high - low). The product adds 2 * low to the upper half.
  [[nodiscard]] __device__ __forceinline__ unsigned exceeding(Pair limit) const {
    return -__hgt2_mask(bits, limit.bits);
  }
  __device__ __forceinline__ static int total(unsigned sum) { return static_cast<int>(sum * 0x20001 >> 16); }
};

template <>
struct Pair<F32> {
  float x;
  float y;

  __device__ __forceinline__ static Pair at(const std::uint32_t* words) {
    return {__uint_as_float(words[0]), __uint_as_float(words[1])};
  }
  __device__ __forceinline__ static Pair limit(float value) { return {value, value}; }

  [[nodiscard]] __device__ __forceinline__ float2 values() const { return {x, y}; }
  [[nodiscard]] __device__ __forceinline__ Pair size() const { return {fabsf(x), fabsf(y)}; }
  [[nodiscard]] __device__ __forceinline__ Pair swapped() const { return {y, x}; }
  [[nodiscard]] __device__ __forceinline__ Pair least(Pair other) const {
    return {ptx::min_or_nan(x, other.x), ptx::min_or_nan(y, other.y)};
  }
  [[nodiscard]] __device__ __forceinline__ Pair most(Pair other) const {
    return {ptx::max_or_nan(x, other.x), ptx::max_or_nan(y, other.y)};
  }

  [[nodiscard]] __device__ __forceinline__ unsigned exceeding(Pair limit) const {
    return (x > limit.x ? 1 : 0) + (y > limit.y ? 1 : 0);
  }
  __device__ __forceinline__ static int total(unsigned sum) { return static_cast<int>(sum); }
};

template <class T>
class Batch {
 public:
  static constexpr int kSize = kTileSize<T> / kWarpSize;
  static constexpr int kChunkCols = kSize / kBatchChunks;
  using Chunk = Pack<T, kChunkCols>;

  __device__ __forceinline__ explicit Batch(const Slot<T>& slot) {
#pragma unroll
    for (int k = 0; k < kBatchChunks; ++k) chunks_[k] = Chunk::load(slot.chunk(k));
  }

  __device__ __forceinline__ void unpack(float (&values)[kSize]) const {
#pragma unroll
    for (int k = 0; k < kBatchChunks; ++k) chunks_[k].unpack(k * kChunkCols, [&](int i, float x) { values[i] = x; });
  }

  // Both ends are NaN if an element is.
  [[nodiscard]] __device__ __forceinline__ Range range() const {
    Pair<T> low = pair(0);
    Pair<T> high = low;
    for_each_pair([&](Pair<T> x) { low = low.least(x), high = high.most(x); }, 1);
    return {low.least(low.swapped()).values().x, high.most(high.swapped()).values().x};
  }

  // Under half of the cost of counting them.
  [[nodiscard]] __device__ __forceinline__ bool has_zeros() const {
    Pair<T> least = pair(0).size();
    for_each_pair([&](Pair<T> x) { least = least.least(x.size()); }, 1);
    return least.least(least.swapped()).values().x == 0;
  }

  // How many elements have x > limit.
  [[nodiscard]] __device__ __forceinline__ int count_above(Pair<T> limit) const {
    unsigned sum = 0;
    for_each_pair([&](Pair<T> x) { sum += x.exceeding(limit); });
    return Pair<T>::total(sum);
  }

  // How many have |x| > limit.
  [[nodiscard]] __device__ __forceinline__ int count_beyond(Pair<T> limit) const {
    unsigned sum = 0;
    for_each_pair([&](Pair<T> x) { sum += x.size().exceeding(limit); });
    return Pair<T>::total(sum);
  }

 private:
  template <class Use>
  __device__ __forceinline__ void for_each_pair(Use use, int first = 0) const {
#pragma unroll
    for (int i = first; i < kSize / 2; ++i) use(pair(i));
  }

  [[nodiscard]] __device__ __forceinline__ Pair<T> pair(int i) const {
    const int word = i * T::kBytes / 2;
    return Pair<T>::at(&chunks_[word / Chunk::kWords].words[word % Chunk::kWords]);
  }

  Chunk chunks_[kBatchChunks];
};

}  // namespace addnorm::detail::stats
