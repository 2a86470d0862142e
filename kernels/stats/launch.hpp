// The two kernels behind statistics(): blocks summarise their shares of a tensor, then those are merged.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "addnorm/stats.hpp"
#include "common/operand.hpp"

namespace addnorm::detail::stats {

// Reasoned, not measured: two blocks that each copy one batch per thread ahead keep 64 KiB in flight per SM. Few
// threads with large batches spend little on their set-up, their final merge and each batch's choices.
inline constexpr int kThreads = 128;
inline constexpr int kBlocksPerSm = 2;
inline constexpr int kBatchChunks = 16;  // What a thread takes at a time.

inline constexpr int kTileChunks = kBatchChunks * kWarpSize;  // What a warp takes at a time.
inline constexpr int kStagingBytes = kThreads * kBatchChunks * kChunkBytes;

// Pieces of one size, numbered through all rows. Piece n is at first + n * step + the sum of n / period * gap.
struct Sequence {
  // Where rows end, then where each outer axis does. An unused one has no gap.
  struct Jump {
    Divisor period;
    Stride gap;
  };

  const char* first;
  Stride step;
  std::array<Jump, kRowAxes> jumps;
  int rank;  // How many jumps are in use, or kLongIndex if 32-bit arithmetic would not find every piece.
};

inline constexpr int kLongIndex = kRowAxes + 1;

// A tensor as aligned chunks, the same number from each row, and the elements that those leave over. Both are dealt
// out in whole tiles; the elements that remain of either are *singles*.
struct Pieces {
  Sequence chunks;             // Each is the aligned 16 bytes that its place falls in.
  Sequence leftovers;          // As if the rows had no chunks in them.
  std::int64_t skipped_bytes;  // What the chunks take of a row.
  std::uint32_t chunk_tiles;
  std::uint32_t tiles;
  int chunk_singles;
  unsigned singles;
};

// A block counts in slots: a bin's worth for what is below `low`, then one or a few for each bin, then more up to
// `reach`, so that few elements need a clamp. Slot s goes by the float 1 - s * kSlotStep, and the slot of x by
// (x - edge) * scale + origin, rounded up and limited to 1.
struct Binning {
  int bins;  // 0 without a histogram.
  int slots;
  int copies;        // Of each counter in shared memory; a power of two, and at least 4.
  int bin_counters;  // The copies of all of a bin's slots.
  float high;
  float reach;
  float edge;    // Of some slot: 0 where that is one and the arithmetic is exact, or else `low`.
  float scale;   // -kSlotStep / the width of a slot, rounded away from 0.
  float origin;  // The slot that starts at `edge`.
};

inline constexpr float kSlotStep = 0x1p-24F;  // The spacing of the floats below 1.

// What adds up, or has extremes, over any set of elements.
struct Totals {
  std::int64_t finite;
  std::int64_t nans;
  std::int64_t zeros;
  std::int64_t saturated;
  std::int64_t above;     // The histogram's range.
  std::int64_t last_bin;  // What is neither above nor in an earlier tier.
  double sum;
  float min;
  float max;
};

struct Summary {
  Totals totals;
  double mean;
  double squares;  // Of the distances from the mean.
};

// In the workspace.
struct Partials {
  Summary* summaries;     // One per block.
  std::uint32_t* counts;  // [tier][block]. Tier 0 is below the range, and the bins before the last follow.
  int blocks;
};

struct SummarizeArgs {
  Pieces pieces;
  Binning binning;
  Partials partials;
  float saturation;
};

struct FinishArgs {
  Partials partials;
  Statistics* result;
  std::int64_t* counts;
  int bins;
  std::int64_t elements;  // That were read.
  std::int64_t repeats;   // How many of the tensor's each one stands for.
};

inline int shared_bytes(const Binning& binning) {
  return kStagingBytes + binning.slots * binning.copies * static_cast<int>(sizeof(unsigned));
}

cudaError_t launch_summarize(DType dtype, const SummarizeArgs& args, const Queue& queue);
cudaError_t launch_finish(const FinishArgs& args, const Queue& queue);

}  // namespace addnorm::detail::stats
