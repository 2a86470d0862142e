// The norms, and the add without one.
#include <algorithm>

#include "common/call.hpp"
#include "harness/gpu.hpp"
#include "harness/sample.hpp"
#include "norm/plan.hpp"
#include "ops/common.hpp"

namespace addnorm::bench {
namespace norms {
namespace {

using namespace detail;

Norm norm_of(const Case& c) { return c.op == "layer_norm" ? Norm::layer : Norm::rms; }
DType stream_type(const Case& c) { return c.has("fp32_stream") ? DType::f32 : c.dtype; }
bool scales_x(const Case& c) { return c.has("dropout") || c.has("gate") || c.has("row_gate"); }

// Rows repeat, but dropout's mask does not.
Use masked(const Case& c, Role role) {
  if (!c.has("dropout") || c.rows <= kPeriod) return {.role = role};
  return {.role = role, .known = role == Role::total ? Known::nothing : Known::first_period};
}

Tensor parameter(const Case& c, Layout& layout, std::string_view name, const Use& use) {
  return layout.shared(name, use, c.has("fp32_weight") ? DType::f32 : c.dtype, {c.cols});
}

// All four calls name the branch's operands alike.
void add_branch(const Case& c, Layout& layout, auto& call) {
  constexpr bool kBackward = requires { call.dx; };
  if (c.has("x_bias") && (!kBackward || c.has("gate"))) call.x_bias = parameter(c, layout, "x_bias", kInput);
  if (c.has("gate")) call.gate = parameter(c, layout, "gate", kInput);
  if (c.has("row_gate")) call.gate = layout.rows("gate", kInput, c.dtype, shape_of(c, 1));
  call.dropout = static_cast<float>(c.value("dropout", 0)) / 100;
  call.dependent_launch = c.has("dependent_launch");
  if constexpr (kBackward) {
    if (c.has("x_bias")) call.dx_bias = parameter(c, layout, "dx_bias", masked(c, Role::total));
    if (!c.has("gate")) return;
    call.x = matrix(c, layout, "x", kInput, c.dtype);
    call.dgate = parameter(c, layout, "dgate", masked(c, Role::total));
  }
}

template <class Args>
Footprint footprint_of(std::string_view function, const Launch<Args>& launch, std::string_view args_type,
                       int col_bytes_in_flight) {
  const std::int64_t cols = std::min(launch.args.layout.cols, launch.args.layout.tile_cols);
  return {kernel_name(function, launch.kernel) + ", addnorm::detail::" + std::string(args_type) + '>', launch.shape,
          cols * col_bytes_in_flight * launch.shape.threads_y / launch.shape.cluster};
}

Footprint footprint_of(const ForwardPlan& p, const NormForward& /*call*/, const ForwardViews& v,
                       const Device& /*device*/) {
  const int x_rows = p.args.lookahead.rows > 0 ? 2 : 1;
  Footprint result = footprint_of(p.streamed ? "norm_streamed_forward" : "norm_forward", p,
                                  p.fusion ? "FusedForwardArgs" : "ForwardArgs",
                                  x_rows * v.x.element_bytes + v.residual.element_bytes);
  result.streamed = p.streamed;
  return result;
}

Footprint footprint_of(const BackwardPlan& p, const NormBackward& call, const BackwardViews& v, const Device& device) {
  const int rows_ahead = std::max(p.main.args.stages - 1, 1);  // One stage holds the row being worked on.
  const int col_bytes = v.sum.element_bytes + v.dy.element_bytes + v.dsum.element_bytes + v.x.element_bytes;
  Footprint result =
      footprint_of("norm_backward", p.main, p.fusion ? "FusedBackwardArgs" : "BackwardArgs", rows_ahead * col_bytes);
  const bool reduces = plan_reduce(p, call, v, device).shape.blocks > 0;
  result.partial_rows = reduces ? p.main.args.items / p.main.args.tiles.value : 0;
  result.streamed = p.row_sums.has_value();
  result.launches += static_cast<int>(result.streamed) + static_cast<int>(reduces);
  return result;
}

// `checked` is the public struct, and `call` the same as plans take it.
template <class Views>
Call planned(const Case& c, Norm norm, const auto& checked, const auto& call) {
  const bool masked_totals = c.direction == Direction::backward && masked(c, Role::total).known == Known::nothing;
  return {.prepare =
              [=] {
                Views views;
                Device device;
                ADDNORM_TRY(prepare(checked, views, device, nullptr));
                plan(norm, call, views, device, std::nullopt);
                return Status{};
              },
          .footprint =
              [=](const Device& device) {
                Views views;
                require(describe(checked, views));
                return footprint_of(plan(norm, call, views, device, std::nullopt), call, views, device);
              },
          .miniature = masked_totals ? std::optional(c.with_rows(kPeriod)) : std::nullopt};
}

Call norm_forward(const Case& c, Layout& layout) {
  const Norm norm = norm_of(c);
  const Use output = masked(c, Role::output);
  NormForward call{.x = matrix(c, layout, "x", kInput, c.dtype, true),
                   .weight = parameter(c, layout, "weight", kInput),
                   .zero_centered_weight = c.has("zero_centered"),
                   .quantized = quantized(c, layout, output.known)};
  if (!is_quantized(c)) call.y = matrix(c, layout, "y", output, c.dtype);
  if (norm == Norm::layer) call.bias = parameter(c, layout, "bias", kInput);
  if (c.has("residual")) call.residual = matrix(c, layout, "residual", kInput, stream_type(c));
  if (c.has("residual") || c.has("x_bias") || scales_x(c)) call.sum = matrix(c, layout, "sum", output, stream_type(c));
  add_branch(c, layout, call);

  Call result = planned<ForwardViews>(c, norm, call, call);
  result.launch = [=](const Context& context, Stream stream) {
    return run(norm, call, stream, context.forced.geometry);
  };
  result.reference = [=] { return (norm == Norm::layer ? reference::layer_norm : reference::rms_norm)(call); };
  return result;
}

Call norm_backward(const Case& c, Layout& layout) {
  const Norm norm = norm_of(c);
  const bool has_dresidual = c.has("residual") && scales_x(c);  // Otherwise dx serves as both.
  NormBackward call{.dy = matrix(c, layout, "dy", kInput, c.dtype),
                    .sum = matrix(c, layout, "sum", kInput, stream_type(c), true),
                    .weight = parameter(c, layout, "weight", kInput),
                    .rstd = layout.rows("rstd", kInput, DType::f32, shape_of(c, 1)),
                    .dx = matrix(c, layout, "dx", masked(c, Role::output), has_dresidual ? c.dtype : stream_type(c)),
                    .dweight = parameter(c, layout, "dweight", kTotal),
                    .zero_centered_weight = c.has("zero_centered")};
  if (norm == Norm::layer) {
    call.mean = layout.rows("mean", kInput, DType::f32, shape_of(c, 1));
    call.dbias = parameter(c, layout, "dbias", kTotal);
  }
  if (c.has("residual")) call.dsum = matrix(c, layout, "dsum", kInput, stream_type(c));
  if (has_dresidual) call.dresidual = matrix(c, layout, "dresidual", kOutput, stream_type(c));
  add_branch(c, layout, call);

  Call result = planned<BackwardViews>(c, norm, call, call);
  result.set_up = [=](Context& context) { return workspace_bytes(call, context.forced.geometry); };
  result.launch = [=](const Context& context, Stream stream) mutable {
    call.workspace = context.workspace;
    return run(norm, call, stream, context.forced.geometry);
  };
  result.reference = [=] {
    const bool layer = norm == Norm::layer;
    // dx lends its memory to the y that nobody needs.
    const NormForward saving{.x = call.sum, .y = call.dx, .mean = call.mean, .rstd = call.rstd};
    ADDNORM_TRY((layer ? reference::layer_norm : reference::rms_norm)(saving));
    return (layer ? reference::layer_norm_backward : reference::rms_norm_backward)(call);
  };
  return result;
}

Call add_forward(const Case& c, Layout& layout) {
  AddForward call{.x = matrix(c, layout, "x", kInput, c.dtype),
                  .residual = matrix(c, layout, "residual", kInput, stream_type(c)),
                  .sum = matrix(c, layout, "sum", masked(c, Role::output), stream_type(c))};
  add_branch(c, layout, call);

  Call result = planned<ForwardViews>(c, Norm::none, call, without_norm(call));
  result.launch = [=](const Context&, Stream stream) { return addnorm::residual_add(call, stream); };
  result.reference = [=] { return reference::residual_add(call); };
  return result;
}

// dsum itself is the residual's gradient.
Call add_backward(const Case& c, Layout& layout) {
  AddBackward call{.dsum = matrix(c, layout, "dsum", kInput, stream_type(c)),
                   .dx = matrix(c, layout, "dx", masked(c, Role::output), c.dtype)};
  add_branch(c, layout, call);

  Call result = planned<BackwardViews>(c, Norm::none, call, without_norm(call));
  result.set_up = [=](Context&) { return addnorm::workspace_bytes(call); };
  result.launch = [=](const Context& context, Stream stream) mutable {
    call.workspace = context.workspace;
    return addnorm::residual_add_backward(call, stream);
  };
  result.reference = [=] { return reference::residual_add_backward(call); };
  return result;
}

}  // namespace
}  // namespace norms

Family norm_family() {
  return {.ops = {"layer_norm", "rms_norm"},
          .options = {"residual", "fp32_weight", "fp32_stream", "zero_centered", "heads", "pitch", "x_bias", "dropout",
                      "gate", "row_gate", "fp8", "int8", "static_fp8"},
          .make_call = either_way<norms::norm_forward, norms::norm_backward>};
}

Family add_family() {
  return {.ops = {"residual_add"},
          .options = {"fp32_weight", "fp32_stream", "x_bias", "dropout", "gate", "row_gate"},
          .make_call = either_way<norms::add_forward, norms::add_backward>};
}

}  // namespace addnorm::bench
