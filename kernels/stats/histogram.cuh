// A block's histogram in shared memory. Each counter has a copy for every lane, or for every few if there are many
// bins, so a warp whose values all fall in one bin still adds to different words, in different banks.
#pragma once

#include <cuda_runtime.h>

#include <bit>

#include "common/ptx.cuh"
#include "stats/launch.hpp"

namespace addnorm::detail::stats {

class BlockHistogram {
 public:
  // The whole block constructs it together.
  __device__ __forceinline__ explicit BlockHistogram(const Binning& binning) : binning_(binning) {
    if (!*this) return;
#pragma unroll 4
    for (int i = 4 * static_cast<int>(threadIdx.x); i < binning.slots * binning.copies; i += 4 * kThreads) {
      *reinterpret_cast<uint4*>(counters() + i) = {};
    }
    __syncthreads();
  }

  __device__ __forceinline__ explicit operator bool() const { return binning_.bins > 0; }

  // Values of which none exceeds `most`. Any above the range go to the last bin's slots or later ones. So do NaNs, if
  // `most` is infinite.
  template <int kCount>
  __device__ __forceinline__ void add(float (&values)[kCount], float most) const {
    if (most > binning_.reach) {
#pragma unroll
      for (float& x : values) x = fminf(x, binning_.high);
    }
    if (binning_.edge != 0) {
#pragma unroll
      for (float& x : values) x = __fsub_rd(x, binning_.edge);
    }
#pragma unroll
    for (const float x : values) {
      // One instruction finds the slot, and one more turns its bits into an address.
      const unsigned slot = __float_as_uint(__saturatef(__fmaf_ru(x, binning_.scale, binning_.origin)));
      atomicAdd(reinterpret_cast<unsigned*>(ptx::shared_memory() + (own_ + slot * step_)), 1U);
    }
  }

  // After a barrier, writes this block's count of each tier. Returns the sum of this thread's.
  [[nodiscard]] __device__ __forceinline__ unsigned store(const Partials& partials) const {
    // Neighbours take the copies in different orders, and so from different banks.
    const int order = 4 * static_cast<int>(threadIdx.x) & (binning_.copies - 1);
    unsigned sum = 0;
#pragma unroll 1
    for (int tier = static_cast<int>(threadIdx.x); tier < binning_.bins; tier += kThreads) {
      unsigned count = 0;
#pragma unroll 2
      for (int i = tier * binning_.bin_counters; i < (tier + 1) * binning_.bin_counters; i += 4) {
        const uint4 four = *reinterpret_cast<const uint4*>(counters() + (i ^ order));
        count += four.x + four.y + four.z + four.w;
      }
      partials.counts[tier * partials.blocks + blockIdx.x] = count;
      sum += count;
    }
    return sum;
  }

 private:
  __device__ __forceinline__ static unsigned* counters() {
    return reinterpret_cast<unsigned*>(ptx::shared_memory() + kStagingBytes);
  }

  const Binning& binning_;
  // This lane's counter is at own_ + the slot's bits * step_, modulo 2^32.
  unsigned step_ = ptx::keep(-binning_.copies * static_cast<int>(sizeof(unsigned)));
  unsigned own_ = ptx::keep(static_cast<int>(kStagingBytes + (threadIdx.x & (binning_.copies - 1)) * sizeof(unsigned) -
                                             std::bit_cast<unsigned>(1.0F) * step_));
};

}  // namespace addnorm::detail::stats
