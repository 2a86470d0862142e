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

  // Values of which none exceeds `most`. Any above the range go to the last bin's slot or a later one. So do NaNs, if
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

  // After a barrier, writes this block's counts of the slots before the last bin. Returns the sum of this thread's.
  [[nodiscard]] __device__ __forceinline__ unsigned store(const Partials& partials) const {
    unsigned sum = 0;
    for (int slot = static_cast<int>(threadIdx.x); slot < binning_.bins; slot += kThreads) {
      const unsigned* copies = counters() + slot * binning_.copies;
      unsigned count = 0;
#pragma unroll 2
      for (int i = 0; i < binning_.copies; i += 4) {
        // Neighbours start at different copies, and so in different banks.
        const uint4 four = *reinterpret_cast<const uint4*>(copies + ((4 * slot + i) & (binning_.copies - 1)));
        count += four.x + four.y + four.z + four.w;
      }
      partials.counts[slot * partials.blocks + blockIdx.x] = count;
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
