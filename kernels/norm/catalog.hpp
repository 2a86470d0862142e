// Which norm kernels are compiled, and how many threads each has registers for. A kernel also serves fewer columns a
// thread and leaner access, with the same bits, so only what ordinary calls need to be fast is here.
#pragma once

#include "common/row_layout.hpp"

namespace addnorm::detail {

inline constexpr int kMaxTeamThreads = 512;
inline constexpr int kMaxStreamingThreads = 384;  // A loop over tiles keeps every operand's address in registers.
inline constexpr int kRowSumsThreadCols = 16;

// A thread's overhead is the same however few columns it holds. So 16-bit rows that would leave many threads half empty
// get *wide* ones, with up to as many as their registers allow.
inline constexpr int kWidestForwardCols = 56;
constexpr int widest_forward_cols(Access access) { return access == Access::shifted ? 48 : kWidestForwardCols; }
inline constexpr int kWidestBackwardCols = 40;
inline constexpr int kMaxWideTeamThreads = 256;

// The forward threads that an SM must have registers for. Any more, and some compiler spills.
constexpr int forward_sm_threads(KernelChoice k, bool fused) {
  if (k.thread_cols > kFullThreadCols) {
    if (k.access == Access::general) return kMaxWideTeamThreads;
    if (fused) return k.thread_cols == kWidestForwardCols ? 384 : 512;
    return k.thread_cols == 40 ? 640 : 512;
  }
  if (fused) return k.access != Access::aligned ? kMaxTeamThreads : k.thread_cols < kFullThreadCols ? 768 : 640;
  if (k.access == Access::aligned && k.dtype != DType::f32 && k.thread_cols < kFullThreadCols) return 1024;
  if (k.access != Access::general) return 768;
  return k.dtype == DType::f32 ? kMaxTeamThreads : 640;
}

// A backward thread keeps four values a column in registers, and one block has the whole SM.
inline constexpr int kMaxBackwardTeamThreads = 256;
constexpr int backward_block_threads(Access access, int thread_cols) {
  return access != Access::general && thread_cols < kFullThreadCols ? 384 : kMaxBackwardTeamThreads;
}

// Halving the lanes is better than halving the columns.
constexpr bool has_plain_kernel(const KernelChoice& k) {
  if (k.access == Access::aligned) return k.thread_cols >= (k.lanes == kFewestLanes ? 16 : 24);
  if (k.access == Access::shifted)
    return k.dtype != DType::f32 && k.thread_cols >= 24;  // fp32 has instructions to spare.
  return k.thread_cols >= (k.lanes == kWarpSize ? 24 : kFullThreadCols);
}

// A fused kernel is several times the code, so it specialises only for 16-bit rows of over 256 aligned columns, or over
// 512 others.
constexpr bool has_fused_kernel(const KernelChoice& k) {
  if (k.access == Access::general) return k.thread_cols >= kFullThreadCols;
  return k.dtype != DType::f32 && k.lanes * k.thread_cols > (k.access == Access::aligned ? 256 : 512) &&
         k.thread_cols >= (k.lanes == kWarpSize ? 24 : kFullThreadCols);
}

// Of the wide threads, these sizes leave no width far from one that it fills.
constexpr bool is_forward_size(const KernelChoice& k) {
  if (k.thread_cols <= kFullThreadCols) return true;
  if (k.dtype == DType::f32) return false;
  return k.thread_cols == widest_forward_cols(k.access) || (k.access == Access::aligned && k.thread_cols == 40);
}

constexpr bool is_backward_size(const KernelChoice& k) {
  return k.thread_cols <= kFullThreadCols ||
         (k.thread_cols == kWidestBackwardCols && k.dtype != DType::f32 && k.access != Access::aligned);
}

template <bool kFusion>
constexpr bool has_forward_kernel(const KernelChoice& k) {
  return is_forward_size(k) && (kFusion ? has_fused_kernel(k) : has_plain_kernel(k));
}

template <bool kFusion>
constexpr bool has_backward_kernel(const KernelChoice& k) {
  return is_backward_size(k) && (kFusion ? has_fused_kernel(k) : has_plain_kernel(k));
}

// Which backward kernels can start from the row sums of a streamed row.
constexpr bool takes_streamed_rows(KernelChoice k) { return k.lanes == kWarpSize && k.thread_cols == kFullThreadCols; }

constexpr bool has_fused_streaming_kernel(const KernelChoice& k) {
  return k.access == Access::general && k.lanes == kWarpSize && k.thread_cols == kFullThreadCols;
}

template <int kThreadCols>
constexpr bool has_streaming_kernel(const KernelChoice& k) {
  return k.access != Access::shifted && k.lanes == kWarpSize && k.thread_cols == kThreadCols;
}

}  // namespace addnorm::detail
