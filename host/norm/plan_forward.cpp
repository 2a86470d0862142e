#include <algorithm>
#include <array>
#include <new>

#include "common/arithmetic.hpp"
#include "common/rows.hpp"
#include "norm/branch.hpp"
#include "norm/layout.hpp"
#include "norm/plan.hpp"

namespace addnorm::detail {
namespace {

constexpr int kBlockThreads = 128;  // When rows share a block. Small blocks fill an SM evenly as they come and go.

bool changes_x(const NormForward& call, const ForwardViews& v) {
  return v.x_bias || v.gate || dropped_draws(call.dropout) > 0;
}

bool needs_fusion(Norm norm, const NormForward& call, const ForwardViews& v) {
  return norm == Norm::none || changes_x(call, v) || (v.residual && call.residual_scale != 1) || v.quantized.codes;
}

DType sum_rounding(const NormForward& call, const ForwardViews& v) {
  if (!call.rounding.sum) return DType::f32;
  const DType common = !v.residual || v.residual.dtype == v.x.dtype ? v.x.dtype : DType::f32;
  const DType stored = v.sum ? v.sum.dtype : common;
  const bool rounded_already = !v.residual && !changes_x(call, v) && stored == v.x.dtype;
  return rounded_already ? DType::f32 : stored;
}

KernelChoice plan_kernel(const ForwardPlan& plan, DType main, const ForwardViews& v, const RowSpace& rows) {
  const QuantizedViews& q = v.quantized;
  Access access = choose_access(main, v.lead().shape, rows.axes().rank, Present(v.x, v.residual, v.sum, v.y),
                                Present(v.weight, v.bias, v.x_bias, column_gate(v)),
                                Present(v.mean, v.rstd, v.gate, v.rng.groups, q.codes, q.found_scale));
  // The aligned kernel writes the sum before it reads the weight and the bias.
  if (v.sum && (v.sum.data == v.weight.data || v.sum.data == v.bias.data)) access = std::max(access, Access::shifted);
  if (!plan.fusion) {
    return choose_kernel(plan.streamed ? has_streaming_kernel<kFullThreadCols> : has_forward_kernel<false>, access,
                         main, plan.geometry);
  }
  return choose_kernel(plan.streamed ? has_fused_streaming_kernel : has_forward_kernel<true>,
                       std::max({access, dropout_access(v), code_access(q)}), main, plan.geometry);
}

// Rows narrower than a warp must fill one. Beyond that, few rows spread over the SMs.
int teams_per_block(const Geometry& geometry, std::int64_t rows, const Device& device) {
  if (geometry.threads > kWarpSize || geometry.cluster > 1) return 1;
  const bool few = rows * geometry.threads < std::int64_t{device.sms} * kBlockThreads;
  return (few ? kWarpSize : kBlockThreads) / geometry.threads;
}

// A 16-bit x alone, on threads that it does not fill, leaves an SM too few bytes in flight to hide the memory's
// latency. Each team then also asks for a row that a later wave of blocks will take.
Lookahead plan_lookahead(const ForwardPlan& plan, const ForwardViews& v, const Device& device) {
  const Axes& axes = plan.args.rows;
  const Geometry& geometry = plan.geometry;
  if (plan.streamed || !v.x || axes.count <= device.sms) return {};
  const int sm_teams = forward_sm_threads(plan.kernel, plan.fusion) / geometry.threads;
  const std::int64_t cols = std::min<std::int64_t>(v.x.shape[kColAxis], geometry.tile_cols());
  const std::int64_t wave_rows = sm_teams * device.sms / geometry.cluster;
  const std::int64_t in_flight = sm_teams * cols * (v.x.element_bytes + v.residual.element_bytes);
  if (axes.count <= wave_rows || in_flight >= kBytesInFlight * geometry.cluster) return {};
  std::int64_t inner_rows = 1;
  for (int axis = 0; axis < axes.rank - 1; ++axis) inner_rows *= axes.inner[axis].value;
  const std::int64_t steps = ceil_div(wave_rows, inner_rows);
  return {.rows = axes.count - steps * inner_rows, .bytes = steps * plan.args.x.strides[axes.rank - 1].bytes()};
}

bool differs_by_row(const View& view) { return (view.strides[0] | view.strides[1] | view.strides[2]) != 0; }

// Deals out shared memory, and fills in the launch's shape.
void plan_blocks(ForwardPlan& plan, const ForwardViews& v, std::int64_t tiles, const Device& device) {
  ForwardArgs& args = plan.args;
  const Geometry& geometry = plan.geometry;
  const std::int64_t cols = v.lead().shape[kColAxis];
  const int teams = plan.streamed ? 1 : teams_per_block(geometry, args.rows.count, device);
  const std::int64_t blocks = ceil_div<std::int64_t>(args.rows.count, teams) * geometry.cluster * tiles;
  Slots slots(plan.kernel);
  args.x.slot = slots.take(v.x, Present(v.weight, v.bias, v.y, v.x_bias, column_gate(v)));
  args.residual.slot = args.sum.slot = slots.take(v.residual, Present(v.sum));

  // Unless the kernel is the aligned one, a span may have to fetch its parameters. So rows that share a block fetch
  // theirs once, into slots that follow every team's own.
  args.shares_parameters = plan.kernel.access != Access::aligned && teams > 1 && (v.weight || v.bias) &&
                           !differs_by_row(v.weight) && !differs_by_row(v.bias);
  // Beyond that, parameters hit L1, and slots for them would only shrink it. One is fetched along with x if waiting for
  // it later would show: when there are few rows, or when it is as large as x.
  const bool few_rows = blocks <= device.sms;
  const auto stage = [&](const View& parameter, Operand& operand) {
    if (!parameter || plan.streamed || args.shares_parameters) return;
    if (!few_rows && !(differs_by_row(parameter) && equal(parameter.shape, v.x.shape))) return;
    Slots more = slots;
    const int slot = more.take(parameter);
    if (BlockLayout(geometry, cols, teams, more.bytes()).shape.shared_bytes > device.shared_bytes) return;
    operand.slot = slot;
    slots = more;
  };
  stage(v.weight, args.weight);
  stage(v.bias, args.bias);

  const BlockLayout block(geometry, cols, teams, slots.bytes());
  args.layout = block.rows;
  plan.shape = block.shape;
  plan.shape.blocks = static_cast<unsigned>(blocks);
  if (!args.shares_parameters) return;
  Slots shared(plan.kernel);
  if (v.weight) args.weight.slot = teams * block.rows.span_bytes + shared.take(v.weight);
  if (v.bias) args.bias.slot = teams * block.rows.span_bytes + shared.take(v.bias);
  plan.shape.shared_bytes += shared.bytes();
}

}  // namespace

[[gnu::flatten]] ForwardPlan plan(Norm norm, const NormForward& call, const ForwardViews& v, const Device& device,
                                  const std::optional<Geometry>& forced) {
  ForwardPlan plan;
  if (v.lead().empty()) return plan;
  const std::int64_t cols = v.lead().shape[kColAxis];
  const RowSpace rows(collapse(v.lead().shape, v.all()));
  const DType main = v.y ? v.y.dtype : v.x.dtype;
  const bool normalizes = norm != Norm::none;
  plan.geometry = forced       ? forced->able_to_stream(cols)
                  : normalizes ? choose_geometry(Direction::forward, main, cols, device)
                               : tile_geometry(Direction::forward, main, cols, device);
  plan.streamed = normalizes && cols > plan.geometry.tile_cols();
  const std::int64_t tiles = normalizes ? 1 : ceil_div<std::int64_t>(cols, plan.geometry.tile_cols());

  rows.bind(plan.args.rows);
  plan.args.spec = make_spec(norm, call.eps, cols);
  rows.bind(plan.args.x, v.x);
  rows.bind(plan.args.residual, v.residual);
  rows.bind(plan.args.weight, v.weight);
  rows.bind(plan.args.bias, v.bias);
  rows.bind(plan.args.sum, v.sum);
  rows.bind(plan.args.y, v.y);
  rows.bind(plan.args.mean, v.mean);
  rows.bind(plan.args.rstd, v.rstd);
  plan.args.sum_rounding = sum_rounding(call, v);
  plan.args.round_normalized = call.rounding.normalized && main != DType::f32;
  plan.args.round_weighted = call.rounding.weighted && main != DType::f32;
  plan.args.zero_centered_weight = call.zero_centered_weight;
  plan.args.y.dtype = main;
  plan.args.rounded_add =
      plan.args.sum_rounding != DType::f32 && v.residual && call.residual_scale == 1 && !changes_x(call, v);
  plan.fusion = needs_fusion(norm, call, v);
  if (plan.fusion) {
    fill_branch(plan.args, norm, call, v, rows);
    new (&plan.args.quantization) QuantizeArgs(make_quantize_args(call.quantized, v.quantized, rows));  // No copy.
    plan.args.tiles = make_divisor(tiles);
    if (!v.x) plan.args.dropout.scale = std::min(plan.args.dropout.scale, 1.0F);  // A mask holds 0 and 1.
  }
  plan.kernel = plan_kernel(plan, main, v, rows);
  plan.args.lookahead = plan_lookahead(plan, v, device);
  plan_blocks(plan, v, tiles, device);
  return plan;
}

}  // namespace addnorm::detail
