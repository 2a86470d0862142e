#include <cub/block/block_reduce.cuh>

#include "common/element.cuh"
#include "common/launch.cuh"
#include "common/team.cuh"
#include "stats/launch.hpp"
#include "stats/tally.cuh"

namespace addnorm::detail::stats {
namespace {

constexpr int kWarps = kThreads / kWarpSize;

template <class T>
using BlockReduce = cub::BlockReduce<T, kThreads>;

// At the start of shared memory.
struct Scratch {
  BlockReduce<Totals>::TempStorage totals;
  BlockReduce<double>::TempStorage squares;
  BlockReduce<std::int64_t>::TempStorage count;
  double mean;
};

__device__ __forceinline__ Scratch& scratch() { return *reinterpret_cast<Scratch*>(ptx::shared_memory()); }

struct Merge {
  __device__ __forceinline__ Totals operator()(const Totals& a, const Totals& b) const {
    return {a.finite + b.finite,     a.nans + b.nans, a.zeros + b.zeros,   a.saturated + b.saturated, a.above + b.above,
            a.last_bin + b.last_bin, a.sum + b.sum,   fminf(a.min, b.min), fmaxf(a.max, b.max)};
  }
};

// Merges the threads' shares, in a fixed order and for thread 0: first the mean, then the squares about it.
template <class SquaresAbout>
__device__ __forceinline__ Summary summarize_block(const Totals& own, SquaresAbout squares_about) {
  const Totals totals = BlockReduce<Totals>(scratch().totals).Reduce(own, Merge{});
  if (threadIdx.x == 0) {
    // The clamp makes a constant's mean exact, however many elements there are.
    const double mean = totals.sum / static_cast<double>(totals.finite);
    scratch().mean = totals.finite == 0 ? 0 : fmin(fmax(mean, double{totals.min}), double{totals.max});
  }
  __syncthreads();
  const double mean = scratch().mean;
  return {totals, mean, BlockReduce<double>(scratch().squares).Sum(squares_about(mean))};
}

// Adds the batch in the slot. As soon as that is in registers, the next one starts on its way.
template <class T>
__device__ __forceinline__ void add_batch(const Slot<T>& slot, const Pieces& pieces, unsigned next, Tally<T>& tally) {
  ptx::wait_copies<0>();
  const Batch<T> batch(slot);
  const Range range = batch.range();
  tally.aim(batch, range);
  const bool whole = !in_any_lane(!tally.takes(range));
  if (!whole) {
#pragma unroll 1
    for (int k = 0; k < kBatchChunks; ++k) {
      float values[Batch<T>::kChunkCols];
      Batch<T>::Chunk::load(slot.chunk(k)).unpack(0, [&](int i, float x) { values[i] = x; });
      tally.add_any(values);
    }
  }
  slot.fetch(pieces, next);
  if (whole) tally.add(batch, range);
}

template <class T>
__device__ __forceinline__ void add_singles(const Pieces& pieces, Tally<T>& tally) {
#pragma unroll 1
  for (unsigned i = blockIdx.x * kThreads + threadIdx.x; i < pieces.singles; i += gridDim.x * kThreads) {
    const std::uint32_t words[2] = {*reinterpret_cast<const Bits<T>*>(single_address<T>(pieces, static_cast<int>(i)))};
    float values[] = {T::unpack(words).x};
    tally.add_any(values);
  }
}

// Each thread takes every kThreads-th block's summary.
__device__ __forceinline__ void finish_moments(const FinishArgs& a) {
  const auto for_each_summary = [&](auto use) {
    for (int i = static_cast<int>(threadIdx.x); i < a.partials.blocks; i += kThreads) use(a.partials.summaries[i]);
  };
  Totals own = no_totals();
  for_each_summary([&](const Summary& part) { own = Merge{}(own, part.totals); });
  const Summary all = summarize_block(own, [&](double mean) {
    double squares = 0;
    for_each_summary([&](const Summary& part) {
      squares += fma((part.mean - mean) * (part.mean - mean), static_cast<double>(part.totals.finite), part.squares);
    });
    return squares;
  });
  if (threadIdx.x != 0) return;

  const Totals& totals = all.totals;
  Statistics& result = *a.result;
  result.count = a.elements * a.repeats;
  result.nans = totals.nans * a.repeats;
  result.infinities = (a.elements - totals.finite - totals.nans) * a.repeats;
  result.zeros = totals.zeros * a.repeats;
  result.saturated = totals.saturated * a.repeats;
  result.above = totals.above * a.repeats;
  if (a.bins > 0) {
    a.counts[a.bins - 1] = totals.last_bin * a.repeats;
  } else {
    result.below = 0;
  }

  // Adding 0 turns -0 into 0.
  const double zero_or_nan = totals.finite > 0 ? 0 : std::numeric_limits<double>::quiet_NaN();
  const double finite = static_cast<double>(totals.finite) + zero_or_nan;
  const double variance = fmax(all.squares, 0.0) / finite;
  result.mean = all.mean + zero_or_nan;
  result.stddev = sqrt(variance);
  result.rms = sqrt(fma(all.mean, all.mean, variance));
  result.min = totals.min + zero_or_nan;
  result.max = totals.max + zero_or_nan;
  result.saturated_share = static_cast<double>(totals.saturated) / finite;
}

__device__ __forceinline__ void finish_tier(const FinishArgs& a, int tier) {
  std::int64_t own = 0;
  for (int i = static_cast<int>(threadIdx.x); i < a.partials.blocks; i += kThreads) {
    own += a.partials.counts[tier * a.partials.blocks + i];
  }
  const std::int64_t count = BlockReduce<std::int64_t>(scratch().count).Sum(own);
  if (threadIdx.x != 0) return;
  (tier == 0 ? a.result->below : a.counts[tier - 1]) = count * a.repeats;
}

}  // namespace

// A block's Summary and histogram. The grid's warps take turns at tiles, and its threads at singles. A thread copies
// its next batch into a slot of its own, so no warp waits for another until the end.
template <class T>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) summarize(const __grid_constant__ SummarizeArgs a) {
  const BlockHistogram histogram(a.binning);
  Tally<T> tally(histogram, a);
  const Slot<T> slot;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  unsigned tile = uniform<kWarpSize>(blockIdx.x * kWarps + threadIdx.x / kWarpSize);
  slot.fetch(a.pieces, tile);
#pragma unroll 1
  while (tile < a.pieces.tiles) {
    tile += gridDim.x * kWarps;
    add_batch(slot, a.pieces, tile, tally);
  }
  add_singles(a.pieces, tally);

  __syncthreads();  // The histogram is complete, and the slots are free to be scratch.
  Totals totals = tally.totals();
  if (histogram) totals.last_bin -= histogram.store(a.partials);
  const Summary summary = summarize_block(totals, [&](double mean) { return tally.squares_about(mean); });
  if (threadIdx.x == 0) a.partials.summaries[blockIdx.x] = summary;
}

// Block 0 merges the summaries, and each further block what is below the histogram, or a bin before the last.
__global__ void __launch_bounds__(kThreads) finish_statistics(const __grid_constant__ FinishArgs a) {
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (blockIdx.x == 0) {
    finish_moments(a);
  } else {
    finish_tier(a, static_cast<int>(blockIdx.x) - 1);
  }
}

cudaError_t launch_summarize(DType dtype, const SummarizeArgs& args, const Queue& queue) {
  const LaunchShape shape{.blocks = static_cast<unsigned>(args.partials.blocks),
                          .threads_x = kThreads,
                          .shared_bytes = shared_bytes(args.binning)};
  return with_constant<DType::f32, DType::f16, DType::bf16>(
      dtype, [&]<class D>(D) { return launch_kernel<summarize<Element<D::value>>>(shape, args, queue); });
}

cudaError_t launch_finish(const FinishArgs& args, const Queue& queue) {
  const unsigned blocks = 1 + args.bins;
  return launch_kernel<finish_statistics>({.blocks = blocks, .threads_x = kThreads, .shared_bytes = sizeof(Scratch)},
                                          args, queue);
}

}  // namespace addnorm::detail::stats
