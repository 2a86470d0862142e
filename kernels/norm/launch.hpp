// The norm kernels' arguments and launchers.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <type_traits>

#include "common/operand.hpp"
#include "common/quantize_args.hpp"
#include "common/rng_args.hpp"
#include "common/row_layout.hpp"
#include "norm/catalog.hpp"

namespace addnorm::detail {

enum class Norm : std::uint8_t { layer, rms, none };

// What defines a row's statistics.
struct NormSpec {
  bool centered;  // LayerNorm.
  float eps;
  float inverse_cols;
};

// Each of the first `rows` rows asks the L2 cache for the row of x that lies `bytes` further on.
struct Lookahead {
  std::int64_t rows;
  std::int64_t bytes;
};

struct ForwardArgs {
  RowLayout layout;
  Axes rows;
  NormSpec spec;
  Operand x, residual, weight, bias, sum, y, mean, rstd;
  Lookahead lookahead;
  DType sum_rounding;  // f32 leaves it alone.
  bool rounded_add;    // The sum is x + residual and no more, rounded to 16 bits.
  bool round_normalized;
  bool round_weighted;
  bool zero_centered_weight;
  bool shares_parameters;  // A block's first team fetches the weight and the bias for all. Not in the aligned kernel.
};

// What the gradient of a streamed row needs to know about the whole row.
inline constexpr int kRowSumsBytes = 32;

// Rows come in groups, each with its own parameters, and are `step` apart within one. A group is cut into
// `partitions` interleaved sets of rows and, if streamed, into tiles of columns; a cluster takes one such item at a
// time.
struct BackwardArgs {
  RowLayout layout;
  Axes groups;
  Divisor group_rows;
  Divisor partitions;
  Divisor tiles;
  std::int64_t items;
  NormSpec spec;
  int stages;       // Rows that a team has in its slots or on their way there.
  int stage_bytes;  // Between a span's slots for one row and for the next.
  int weight_slot;  // After the stages: the weight in fp32.
  Operand dy, dsum, sum, weight, mean, rstd, dx;
  Operand dresidual, dweight, dbias;  // Only where full-size, which among the plain kernels needs the general one.
  // The sums of gradients that are not full-size: a row of `partial_cols` for each group and partition, or null.
  float* dweight_partials;
  float* dbias_partials;
  std::int64_t partial_cols;
  char* row_sums;         // For streamed rows, else null.
  bool saved_statistics;  // All that this norm has.
  bool zero_centered_weight;
  bool accumulate;
  bool varying_parameters;  // Within a group. This needs the general kernel.
};

inline constexpr int kDropoutGroupCols = 8;  // One Philox call gives eight 16-bit draws.

struct Dropout {
  RngArgs rng;
  std::uint32_t threshold;  // In both halves. A draw below it is dropped; if it is 0, there is no dropout.
  float scale;
};

// What only the *fused* kernels know: sum = residual_scale * residual + gate * dropout(x + x_bias).
struct Branch {
  Operand x_bias, gate;
  Dropout dropout;
  float residual_scale;
  bool row_gate;    // One value for a whole row.
  bool normalizes;  // Otherwise y is the sum, and nothing couples a row's columns.
};

// Without x, the branch starts from ones.
struct ForwardFusion : Branch {
  QuantizeArgs quantization;
  Divisor tiles;  // Per row. Without a norm, each has a team of its own.
};

// The slots of x_bias and gate are where they are parked in fp32, like the weight.
struct BackwardFusion : Branch {
  Operand x;               // Only for dgate.
  Operand dx_bias, dgate;  // Only where full-size. Where summed, the slot holds a thread's sums.
  float* dx_bias_partials;
  float* dgate_partials;
  Operand dgate_spans;  // For a row gate: a sum for each span of each row.
  Stride dropout_step;  // Like an operand's.
};

struct FusedForwardArgs : ForwardArgs, ForwardFusion {};
struct FusedBackwardArgs : BackwardArgs, BackwardFusion {};

template <class Args>
inline constexpr bool kFused = std::is_base_of_v<Branch, Args>;

template <class Args>
constexpr bool normalizes([[maybe_unused]] const Args& args) {
  if constexpr (kFused<Args>) {
    return args.normalizes;
  } else {
    return true;
  }
}

// These three take the plain arguments or the fused ones.
template <class Args>
cudaError_t launch_forward(const KernelChoice& kernel, const LaunchShape& shape, const Args& args, const Queue& queue);
template <class Args>
cudaError_t launch_streamed_forward(const KernelChoice& kernel, const LaunchShape& shape, const Args& args,
                                    const Queue& queue);
template <class Args>
cudaError_t launch_backward(const KernelChoice& kernel, const LaunchShape& shape, const Args& args, const Queue& queue);

cudaError_t launch_row_sums(const KernelChoice& kernel, const LaunchShape& shape, const BackwardArgs& args,
                            const Queue& queue);

}  // namespace addnorm::detail
