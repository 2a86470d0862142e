// Two residual feed-forward blocks in bf16, forward and backward, checked against the CPU reference.
#include <addnorm/addnorm.hpp>

#include "engine.hpp"

using namespace example;

namespace {

constexpr int kRows = 48;
constexpr int kWidth = 128;
constexpr int kHidden = 352;

// A gradient has passed through several roundings to bf16 by the time it is compared.
constexpr float kLimit = 0x1p-6F;

// Llama's block:  stream = x + residual;  y = SwiGLU FFN(rms_norm(stream)).
// The next block's norm adds y to the stream in the same way, so backward gets a gradient for each of the two.
bool pre_norm_block() {
  const addnorm::FfnConfig config{.dtype = DType::bf16,
                                  .max_rows = kRows,
                                  .in_features = kWidth,
                                  .hidden_features = kHidden,
                                  .fn = addnorm::Activation::silu,
                                  .gating = addnorm::Gating::packed,
                                  .training = true,
                                  .round_before_gate = true};
  Matrix<bf16> x(kRows, kWidth), residual(kRows, kWidth), stream(kRows, kWidth), y(kRows, kWidth);
  Matrix<bf16> normalized(kRows, kWidth), pre_activation(kRows, 2 * kHidden);
  Matrix<bf16> gain(1, kWidth, 0.2F, 1), gate_up(2 * kHidden, kWidth, 0.15F), down(kWidth, kHidden, 0.1F);
  Matrix<bf16> dy(kRows, kWidth), dstream(kRows, kWidth), dnormalized(kRows, kWidth), dx(kRows, kWidth);
  Matrix<float> rstd(kRows, 1), dgain(1, kWidth), dgate_up(2 * kHidden, kWidth), ddown(kWidth, kHidden);

  for (const Side side : {Side::device, Side::host}) {
    Engine on(side, config);
    on.rms_norm({.x = on(x),
                 .residual = on(residual),
                 .weight = on(gain),
                 .sum = on(stream),
                 .y = on(normalized),
                 .rstd = on(rstd)});
    on.ffn({.x = on(normalized),
            .weight1 = on(gate_up),
            .weight2 = on(down),
            .y = on(y),
            .pre_activation = on(pre_activation)});

    on.ffn_backward({.dy = on(dy),
                     .x = on(normalized),
                     .weight1 = on(gate_up),
                     .weight2 = on(down),
                     .pre_activation = on(pre_activation),
                     .dx = on(dnormalized),
                     .dweight1 = on(dgate_up),
                     .dweight2 = on(ddown)});
    // dx is the gradient of both x and residual.
    on.rms_norm_backward({.dy = on(dnormalized),
                          .dsum = on(dstream),
                          .sum = on(stream),
                          .weight = on(gain),
                          .rstd = on(rstd),
                          .dx = on(dx),
                          .dweight = on(dgain)});
  }

  std::puts("Pre-norm: RMSNorm, then SwiGLU with packed weights and fp32 gradients");
  bool ok = y.agrees("y", kLimit);
  ok &= dx.agrees("dx", kLimit);
  ok &= dgain.agrees("dgain", kLimit);
  ok &= dgate_up.agrees("dgate_up", kLimit);
  ok &= ddown.agrees("ddown", kLimit);
  return ok;
}

// BERT's block:  y = layer_norm(x + GELU FFN(x)).
bool post_norm_block() {
  const addnorm::FfnConfig config{.dtype = DType::bf16,
                                  .max_rows = kRows,
                                  .in_features = kWidth,
                                  .hidden_features = kHidden,
                                  .fn = addnorm::Activation::gelu,
                                  .training = true};
  Matrix<bf16> x(kRows, kWidth), pre_activation(kRows, kHidden), sum(kRows, kWidth), y(kRows, kWidth);
  Matrix<bf16> weight1(kHidden, kWidth, 0.2F), bias1(1, kHidden), weight2(kWidth, kHidden, 0.1F), bias2(1, kWidth);
  Matrix<bf16> dweight1(kHidden, kWidth), dbias1(1, kHidden), dweight2(kWidth, kHidden), dbias2(1, kWidth);
  Matrix<bf16> gain(1, kWidth, 0.2F, 1), shift(1, kWidth), dgain(1, kWidth), dshift(1, kWidth);
  Matrix<bf16> dy(kRows, kWidth), dx(kRows, kWidth);
  Matrix<float> mean(kRows, 1), rstd(kRows, 1);

  for (const Side side : {Side::device, Side::host}) {
    Engine on(side, config);
    on.ffn({.x = on(x),
            .weight1 = on(weight1),
            .bias1 = on(bias1),
            .weight2 = on(weight2),
            .bias2 = on(bias2),
            .y = on(sum),
            .pre_activation = on(pre_activation)});
    on.layer_norm({.x = on(sum),
                   .residual = on(x),
                   .weight = on(gain),
                   .bias = on(shift),
                   .sum = on(sum),
                   .y = on(y),
                   .mean = on(mean),
                   .rstd = on(rstd)});

    // The sum's gradient reaches x both directly and through the FFN, which adds its share in place.
    on.layer_norm_backward({.dy = on(dy),
                            .sum = on(sum),
                            .weight = on(gain),
                            .mean = on(mean),
                            .rstd = on(rstd),
                            .dx = on(dx),
                            .dweight = on(dgain),
                            .dbias = on(dshift)});
    on.ffn_backward({.dy = on(dx),
                     .x = on(x),
                     .weight1 = on(weight1),
                     .weight2 = on(weight2),
                     .pre_activation = on(pre_activation),
                     .dx = on(dx),
                     .dweight1 = on(dweight1),
                     .dbias1 = on(dbias1),
                     .dweight2 = on(dweight2),
                     .dbias2 = on(dbias2),
                     .accumulate_dx = true});
  }

  std::puts("Post-norm: GELU with biases, then LayerNorm");
  bool ok = y.agrees("y", kLimit);
  ok &= dx.agrees("dx", kLimit);
  ok &= dweight1.agrees("dweight1", kLimit);
  ok &= dbias1.agrees("dbias1", kLimit);
  ok &= dweight2.agrees("dweight2", kLimit);
  ok &= dbias2.agrees("dbias2", kLimit);
  ok &= dgain.agrees("dgain", kLimit);
  ok &= dshift.agrees("dshift", kLimit);
  return ok;
}

}  // namespace

int main() {
  std::printf("Residual FFN blocks, %d rows, %d -> %d -> %d in bf16, against the double-precision reference\n", kRows,
              kWidth, kHidden, kWidth);
  const bool pre_norm = pre_norm_block();
  const bool post_norm = post_norm_block();
  return pre_norm && post_norm ? EXIT_SUCCESS : EXIT_FAILURE;
}
