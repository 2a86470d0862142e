// The activation kernels' arguments, limits and launchers.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "addnorm/activation.hpp"
#include "common/operand.hpp"
#include "common/quantize_args.hpp"
#include "common/row_layout.hpp"

namespace addnorm::detail::activations {

// Reasoned, not measured. Spans are short, so that little of a row's last one is idle, but eight lanes still move
// whole 128-byte lines. With fewer columns a thread, the walk would cost GELU its instruction budget.
inline constexpr int kLanes = 8;
inline constexpr int kThreadCols = 16;
inline constexpr int kSpanCols = kLanes * kThreadCols;

// Each keeps 48 KiB of 16-bit loads in flight per SM with no gate. Few threads mean long walks, which pay for their
// set-up.
struct Pipeline {
  int threads;  // That an SM must have registers for.
  int stages;   // Rows that a span has in its slots or on their way there.
};
inline constexpr Pipeline kForward{512, 4};
inline constexpr Pipeline kBackward{384, 3};
inline constexpr Pipeline kLightBackward{kBackward.threads, 4};  // For a 16-bit x and dy alone.
inline constexpr Pipeline kSums{512, 4};

// Whether fn's value and slope leave a factor to be multiplied in last; see ReluSquared.
constexpr bool holds_back(Activation fn) { return fn == Activation::relu_squared; }

// fp32 has instructions to spare, so the general kernel shifts it.
constexpr bool is_compiled(const KernelChoice& k) {
  const bool needed = k.access == Access::aligned || k.dtype != DType::f32;
  return needed && k.lanes == kLanes && k.thread_cols == kThreadCols;
}

// Rows come in *groups*, each with its own biases, and are `step` apart within one. A group's rows are dealt in turn to
// its partitions, and within a partition to `teams` teams. A *strip* is one span's columns of one partition; strips are
// numbered by group, partition and span. An *item* is `block_strips` consecutive strips, for all of a block's teams.
struct Walk {
  RowLayout layout;
  Axes groups;
  Divisor spans;  // Per row.
  Divisor partitions;
  Divisor block_strips;
  int teams;
  std::int64_t strips;
  std::int64_t items;
  std::int64_t rounds;      // Each takes the next `round_rows` of every group's rows.
  std::int64_t round_rows;  // partitions * teams.
  std::int64_t last_row;    // Of a group.
  int last_row_cols;        // The most that a span has there.
  int stages;
  int stage_bytes;    // Between a span's slots for one row and for the next.
  Divisor bias_cols;  // If not 0, a row here is several of the call's, and the biases repeat along it.
};

struct ForwardArgs {
  Walk walk;
  Operand x, bias, up, up_bias, y;
  Activation fn;
  DType value_type;  // What fn's value must be accurate enough for.
  bool round_before_gate;
};

struct BackwardArgs : ForwardArgs {
  Operand dy, dx, dup;
  // kSpanCols sums for each strip, or null.
  float* dbias_partials;
  float* dup_bias_partials;
};

// The kernel with a quantised output has its own thread map. Its code is large, so it specialises only for 16-bit
// rows, which are what an 8-bit matrix product follows.
constexpr bool has_quantized_kernel(const KernelChoice& k) {
  return k.dtype != DType::f32 && (k.lanes == kLanes || k.lanes == kWarpSize) && k.thread_cols == kFullThreadCols;
}

// The threads that an SM must have registers for. Any more, and some compiler spills.
constexpr int quantized_sm_threads(Access access) {
  return access == Access::aligned ? 896 : access == Access::shifted ? 640 : 512;
}

// Whether a team can take a row of several tiles. That is rare, so the aligned kernel is spared the loop.
constexpr bool takes_tiles(KernelChoice k) { return k.lanes == kWarpSize && k.access != Access::aligned; }

struct QuantizedArgs {
  RowLayout layout;
  Axes rows;
  Divisor row_teams;  // A row's tiles have a team each,
  int team_tiles;     // or one team takes them all.
  int bias_slot;      // Where a misaligned bias is shifted into place.
  Operand x, bias, up, up_bias, y;
  QuantizeArgs quantization;
  Activation fn;
  DType value_type;  // y's, even if it is left out.
  bool round_before_gate;
};

cudaError_t launch(const KernelChoice& kernel, const LaunchShape& shape, const QuantizedArgs& args, const Queue& queue);
cudaError_t launch(const KernelChoice& kernel, const LaunchShape& shape, const ForwardArgs& args, const Queue& queue);
cudaError_t launch(const KernelChoice& kernel, const LaunchShape& shape, const BackwardArgs& args, const Queue& queue);

// dbias's partial sums, of x itself.
cudaError_t launch_sums(const KernelChoice& kernel, const LaunchShape& shape, const BackwardArgs& args,
                        const Queue& queue);

}  // namespace addnorm::detail::activations
