// Which norm kernels are compiled, and how many threads each has registers for. A kernel also serves fewer columns a
// thread and leaner access, with the same bits, so only what ordinary calls need to be fast is here.
#pragma once

#include "common/row_layout.hpp"

namespace addnorm::detail {

inline constexpr int kMaxTeamThreads = 512;
inline constexpr int kMaxStreamingThreads = 384;  // A loop over tiles keeps every operand's address in registers.
inline constexpr int kRowSumsThreadCols = 16;

// A thread that shifts 16-bit rows has the overhead of 30 columns, however few it holds. So at odd widths there are
// also *wide* threads, with as many as their registers allow.
inline constexpr int kWideForwardCols = 48;
inline constexpr int kWideBackwardCols = 40;
inline constexpr int kMaxWideTeamThreads = 256;

// The forward threads that an SM must have registers for. Any more, and some compiler spills.
constexpr int forward_sm_threads(KernelChoice k, bool fused) {
  if (k.thread_cols == kWideForwardCols) return k.access == Access::general ? 384 : 512;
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
  const int fewest_cols = k.access == Access::aligned ? 512 : 640;
  return k.dtype != DType::f32 && k.lanes >= 16 && k.lanes * k.thread_cols >= fewest_cols && k.thread_cols >= 24;
}

template <int kWideCols, bool kFusion>
constexpr bool has_resident_kernel(const KernelChoice& k) {
  const bool wide = k.thread_cols == kWideCols && k.dtype != DType::f32 && k.access != Access::aligned;
  return (wide || k.thread_cols <= kFullThreadCols) && (kFusion ? has_fused_kernel(k) : has_plain_kernel(k));
}

template <bool kFusion>
inline constexpr Catalog kForwardKernels = has_resident_kernel<kWideForwardCols, kFusion>;
template <bool kFusion>
inline constexpr Catalog kBackwardKernels = has_resident_kernel<kWideBackwardCols, kFusion>;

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
