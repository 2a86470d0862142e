// How rows are dealt to threads, and which compiled kernel does it. Plain data, shared by host and device.
//
// A *team* of threads (threadIdx.x; a block holds blockDim.y teams) owns a row, together with the same team in the
// other blocks of its cluster. Each warp of a team, or the whole team if it is smaller, owns a *span* of consecutive
// columns. The lanes of a span take turns at *packs*: as many columns as make 16 bytes of the kernel's main type.
#pragma once

#include <cstdint>

#include "common/operand.hpp"

namespace addnorm::detail {

// What a kernel may assume. Its *streams* are the full-size operands; parameters may always be fp32. All three
// deal columns alike, so they give the same bits.
enum class Access : std::uint8_t {
  aligned,  // As `shifted`, and every row of every operand is whole, aligned chunks.
  shifted,  // One main type; contiguous rows, on at most two axes, with 32-bit numbers and forward strides.
  general,  // Nothing.
};

inline constexpr int kFewestLanes = 4;      // With fewer, a warp's access would fall into pieces of under 64 bytes.
inline constexpr int kThreadColsStep = 8;   // Whole chunks of every type.
inline constexpr int kFullThreadCols = 32;  // Only the norms' wide threads have more.
inline constexpr int kMaxStages = 4;        // Rows that a span has in its slots or on their way there.

struct KernelChoice {
  Access access = Access::general;
  DType dtype = DType::f32;  // The main type.
  int lanes = kWarpSize;     // Threads per span: a power of two.
  int thread_cols = 0;
};

// Says which choices of one kernel are compiled.
using Catalog = bool (*)(const KernelChoice&);

struct RowLayout {
  int cols;
  int span_cols;  // At most lanes * thread_cols; a thread's columns past the span's end count as zeros.
  int tile_cols;  // Of all of a row's spans together.

  int warps;          // Spans per team.
  int cluster_log2;   // Of the blocks per row.
  int team_bytes;     // Shared memory starts with this much per team, for row sums,
  int staging_start;  // and from here on
  int span_bytes;     // has this much per span, for its operands' slots.
};

}  // namespace addnorm::detail
