// Sums and maxima over the threads that share a row: part of a warp, several warps, or warps in several blocks of a
// cluster.
#pragma once

#include <cuda_runtime.h>

#include <cub/warp/warp_reduce.cuh>

#include "common/element.cuh"
#include "common/ptx.cuh"
#include "common/row_layout.hpp"

namespace addnorm::detail {

// A value that is the same in all of a span's lanes. Where that is a whole warp, the compiler learns so, and need not
// provide for lanes that part ways over it.
template <int kLanes>
__device__ __forceinline__ unsigned uniform(unsigned value) {
  return kLanes == kWarpSize ? __shfl_sync(kAllLanes, value, 0) : value;
}

// Two sums over each group of kLanes lanes, in all of its lanes.
template <int kLanes>
__device__ __forceinline__ float2 sum_lanes(float2 terms) {
  constexpr int kReduced = kLanes == kWarpSize ? kLanes : kLanes / 2;
  using Reduce = cub::WarpReduce<float, kReduced>;
  typename Reduce::TempStorage unused;  // Powers of two reduce by shuffles alone.
  if constexpr (kReduced == kLanes) {
    const float2 totals{Reduce(unused).Sum(terms.x), Reduce(unused).Sum(terms.y)};
    return {__shfl_sync(kAllLanes, totals.x, 0), __shfl_sync(kAllLanes, totals.y, 0)};
  } else {
    // Each half of the group finishes one sum. A whole warp would lose more by that than it gains, as shuffles by
    // part of a warp have their masks checked.
    const bool upper = (threadIdx.x & kReduced) != 0;
    const float received = __shfl_xor_sync(kAllLanes, upper ? terms.x : terms.y, kReduced);
    const float total = Reduce(unused).Sum((upper ? terms.y : terms.x) + received);
    return {__shfl_sync(kAllLanes, total, 0, kLanes), __shfl_sync(kAllLanes, total, kReduced, kLanes)};
  }
}

// The largest magnitude, or a NaN, over each group of `lanes` lanes, in all of its lanes. Their bits order as integers.
__device__ __forceinline__ float max_lanes(float value, int lanes) {
  if (lanes == kWarpSize) {
    return __uint_as_float(__reduce_max_sync(kAllLanes, static_cast<int>(__float_as_uint(value))));
  }
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2) {
    value = ptx::max_or_nan(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Every thread of the block constructs one, then calls connect() once before its first sum().
// kSharesBlock lets a block hold several teams of several warps, at the price of all its named barriers.
template <int kLanes, bool kSharesBlock>
class Team {
 public:
  __device__ __forceinline__ explicit Team(const RowLayout& layout) : layout_(layout) {
    if (cluster_log2() == 0) return;
    if (threadIdx.x < 2) ptx::init_mailbox(mailboxes() + threadIdx.x);
    __syncwarp();
    ptx::cluster_arrive();
  }

  // Apart from the constructor so that loads can start in between.
  __device__ __forceinline__ void connect() const {
    if (cluster_log2() != 0) ptx::cluster_wait();
  }

  // Which cluster this is, and how many there are. Without clusters, each block counts as one.
  [[nodiscard]] __device__ __forceinline__ unsigned cluster() const { return blockIdx.x >> cluster_log2(); }
  [[nodiscard]] __device__ __forceinline__ unsigned clusters() const { return gridDim.x >> cluster_log2(); }

  // Which of the row's spans this thread works on.
  [[nodiscard]] __device__ __forceinline__ unsigned span() const {
    if constexpr (kLanes < kWarpSize) return 0;
    return (blockIdx.x & ((1U << cluster_log2()) - 1)) * layout_.warps + threadIdx.x / kWarpSize;
  }

  // True in one thread per row.
  [[nodiscard]] __device__ __forceinline__ bool leads() const { return threadIdx.x == 0 && span() == 0; }

  // Two sums at once, in a fixed order; every thread of the row gets the same bits. Whole warps call it together.
  __device__ __forceinline__ float2 sum(float2 terms) {
    const float2 own = sum_lanes<kLanes>(terms);
    const int spans = layout_.warps << cluster_log2();
    if (kLanes < kWarpSize || spans == 1) return own;

    const float2* inbox = exchange(own, spans);
    constexpr int kFewSpans = 4;  // Quicker to add up in every lane than by more shuffles.
    float2 total{0, 0};
    const auto add = [&](int i) { total = {total.x + inbox[i].x, total.y + inbox[i].y}; };
    if (spans <= kFewSpans) {
      total = inbox[0];
#pragma unroll
      for (int i = 1; i < kFewSpans; ++i) {
        if (i == 1 || i < spans) add(i);
      }
      return total;
    }
#pragma unroll 1
    for (int i = lane(); i < spans; i += kWarpSize) add(i);
    return sum_lanes<kWarpSize>(total);
  }

  // The largest of the row's magnitudes, or a NaN.
  __device__ __forceinline__ float max(float magnitude) {
    float most = max_lanes(magnitude, kLanes);
    const int spans = layout_.warps << cluster_log2();
    if (kLanes < kWarpSize || spans == 1) return most;

    const float2* inbox = exchange({most, 0}, spans);
#pragma unroll 1
    for (int i = lane(); i < spans; i += kWarpSize) most = ptx::max_or_nan(most, inbox[i].x);
    return max_lanes(most, kWarpSize);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int cluster_log2() const {
    return kLanes < kWarpSize ? 0 : layout_.cluster_log2;
  }
  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }

  [[nodiscard]] __device__ __forceinline__ ptx::Mailbox* mailboxes() const {
    return reinterpret_cast<ptx::Mailbox*>(ptx::shared_memory() + threadIdx.y * layout_.team_bytes);
  }

  // Gives every block each span's sums. Two inboxes take turns, so one wait a round is enough: nobody can start round
  // n + 2 before everybody has posted to round n + 1, and so has finished reading round n.
  __device__ __forceinline__ const float2* exchange(float2 own, int spans) {
    const int turn = round_ % 2;
    float2* inbox = reinterpret_cast<float2*>(mailboxes() + 2) + turn * spans;
    if (cluster_log2() == 0) {
      if (lane() == 0) inbox[span()] = own;
      if constexpr (kSharesBlock) {
        ptx::sync_named(static_cast<int>(threadIdx.y) + 1, static_cast<int>(blockDim.x));
      } else {
        __syncthreads();
      }
    } else {
      // Unlike a cluster barrier, this needs no GPU-wide fence. No block can exit while a send to it is due.
      ptx::Mailbox* mailbox = mailboxes() + turn;
      if (threadIdx.x == 0) ptx::expect_bytes(mailbox, spans * static_cast<int>(sizeof(float2)));
      if (lane() < 1 << cluster_log2()) ptx::send(lane(), inbox + span(), mailbox, own);
      ptx::wait_mailbox(mailbox, round_ / 2 % 2);
    }
    ++round_;
    return inbox;
  }

  const RowLayout& layout_;
  unsigned round_ = 0;
};

}  // namespace addnorm::detail
