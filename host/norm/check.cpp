#include "norm/check.hpp"

#include <cmath>

#include "norm/launch.hpp"

namespace addnorm::detail {
namespace {

Status check_eps(float eps) {
  if (std::isfinite(eps) && eps >= 0) return {};
  return {kInvalid, "eps is %g; it must be finite and not negative", static_cast<double>(eps)};
}

Status describe_dropout(float dropout, const Rng& rng, const Lead& lead, RngViews& views) {
  if (dropout == 0) return {};
  if (dropout > 0 && dropout <= 1) return describe(rng, kDropoutGroupCols, lead, views);
  return {kInvalid, "dropout is %g; it must be from 0 to 1", static_cast<double>(dropout)};
}

template <class Call>
Status describe_branch(const Call& call, const Lead& lead, const Shape& shape, BranchViews& views) {
  ADDNORM_TRY(describe("x_bias", call.x_bias, Fit::broadcast, lead, shape, views.x_bias));
  ADDNORM_TRY(describe("gate", call.gate, Fit::broadcast, lead, shape, views.gate));
  if (!std::isfinite(call.residual_scale)) {
    return {kInvalid, "residual_scale is %g; it must be finite", static_cast<double>(call.residual_scale)};
  }
  return describe_dropout(call.dropout, call.rng, lead, views.rng);
}

template <class Call, class CallViews>
Status describe_statistics(const Call& call, const Lead& lead, CallViews& views) {
  ADDNORM_TRY(describe("mean", call.mean, Fit::per_row, lead, lead.view.shape, views.mean));
  if (call.rstd.present && convert_like("rstd", call.rstd, {"mean", call.mean, views.mean}, views.rstd)) return {};
  return describe("rstd", call.rstd, Fit::per_row, lead, lead.view.shape, views.rstd);
}

template <class Call>
Status describe_addends(const Call& call, const Lead& lead, ForwardViews& views) {
  ADDNORM_TRY(describe_lead(lead, views.x));
  ADDNORM_TRY(describe("residual", call.residual, Fit::broadcast, lead, views.x.shape, views.residual));
  return describe_branch(call, lead, views.x.shape, views);
}

template <class Call>
Status describe_addend_gradients(const Call& call, const Lead& lead, const Shape& shape, BackwardViews& views) {
  if (!call.dx.present) return {kInvalid, "dx is required"};
  if (call.dgate.present && !call.x.present) return {kInvalid, "x is required for dgate"};
  ADDNORM_TRY(describe("x", call.x, Fit::same, lead, shape, views.x));
  ADDNORM_TRY(describe_branch(call, lead, shape, views));
  ADDNORM_TRY(describe("dx", call.dx, Fit::same, lead, shape, views.dx));
  ADDNORM_TRY(describe("dresidual", call.dresidual, Fit::broadcast, lead, shape, views.dresidual));
  ADDNORM_TRY(describe("dx_bias", call.dx_bias, Fit::broadcast, lead, shape, views.dx_bias));
  ADDNORM_TRY(describe("dgate", call.dgate, Fit::broadcast, lead, shape, views.dgate));
  ADDNORM_TRY(check_gradient(call.dx_bias, views.dx_bias, call.x_bias, views.x_bias));
  ADDNORM_TRY(check_gradient(call.dgate, views.dgate, call.gate, views.gate));
  return check_margin(call.sm_margin);
}

}  // namespace

Status describe(const NormForward& call, ForwardViews& views) {
  const Lead lead{"x", call.x, views.x};
  ADDNORM_TRY(describe_addends(call, lead, views));
  if (!call.y.present && !call.quantized.codes.present) return {kInvalid, "y is required, or quantized.codes"};
  const Shape& shape = views.x.shape;
  ADDNORM_TRY(describe("weight", call.weight, Fit::broadcast, lead, shape, views.weight));
  ADDNORM_TRY(describe("bias", call.bias, Fit::broadcast, lead, shape, views.bias));
  ADDNORM_TRY(describe("sum", call.sum, Fit::same, lead, shape, views.sum));
  ADDNORM_TRY(describe("y", call.y, Fit::same, lead, shape, views.y));
  ADDNORM_TRY(describe_statistics(call, lead, views));
  ADDNORM_TRY(describe(call.quantized, lead, shape, views.quantized));
  return check_eps(call.eps);
}

Status describe(const AddForward& call, ForwardViews& views) {
  const Lead lead{"x", call.x, views.x};
  ADDNORM_TRY(describe_addends(call, lead, views));
  if (!call.sum.present) return {kInvalid, "sum is required"};
  return describe("sum", call.sum, Fit::same, lead, views.x.shape, views.y);
}

Status describe(const MaskCall& call, ForwardViews& views) {
  const Lead lead{"mask", call.mask, views.y};
  ADDNORM_TRY(describe_lead(lead, views.y));
  return describe_dropout(call.dropout, call.rng, lead, views.rng);
}

Status describe(const NormBackward& call, BackwardViews& views) {
  const Lead lead{"sum", call.sum, views.sum};
  ADDNORM_TRY(describe_lead(lead, views.sum));
  if (!call.dy.present) return {kInvalid, "dy is required"};
  const Shape& shape = views.sum.shape;
  ADDNORM_TRY(describe("dy", call.dy, Fit::same, lead, shape, views.dy));
  ADDNORM_TRY(describe("dsum", call.dsum, Fit::same, lead, shape, views.dsum));
  ADDNORM_TRY(describe("weight", call.weight, Fit::broadcast, lead, shape, views.weight));
  ADDNORM_TRY(describe_statistics(call, lead, views));
  ADDNORM_TRY(describe("dweight", call.dweight, Fit::broadcast, lead, shape, views.dweight));
  ADDNORM_TRY(describe("dbias", call.dbias, Fit::broadcast, lead, shape, views.dbias));
  ADDNORM_TRY(check_gradient(call.dweight, views.dweight, call.weight, views.weight));
  ADDNORM_TRY(describe_addend_gradients(call, lead, shape, views));
  return check_eps(call.eps);
}

Status describe(const AddBackward& call, BackwardViews& views) {
  const Lead lead{"dsum", call.dsum, views.dy};
  ADDNORM_TRY(describe_lead(lead, views.dy));
  return describe_addend_gradients(call, lead, views.dy.shape, views);
}

[[gnu::flatten]] Status check_memory(const ForwardViews& v) {
  const QuantizedViews& q = v.quantized;
  return check_memory(Present(v.x, v.residual, v.weight, v.bias, v.x_bias, v.gate, v.rng.seed, v.rng.offset),
                      Present(v.sum, v.y), Present(v.mean, v.rstd, q.codes, q.found_scale, q.amax),
                      Present(q.given_scale));
}

[[gnu::flatten]] Status check_memory(const BackwardViews& v) {
  // Each of a row's warps reads its statistics in its own time, so no output may stand in for them.
  return check_memory(Present(v.dy, v.dsum, v.sum, v.weight, v.x, v.x_bias, v.gate, v.rng.seed, v.rng.offset),
                      Present(v.dx, v.dresidual, v.dweight, v.dbias, v.dx_bias, v.dgate), {}, Present(v.mean, v.rstd));
}

// Member by member: for an initializer, GCC clears each absent tensor with a slow string instruction.
NormForward without_norm(const AddForward& call) {
  NormForward terms;
  terms.x = call.x;
  terms.residual = call.residual;
  terms.y = call.sum;
  terms.rounding.sum = false;
  terms.dependent_launch = call.dependent_launch;
  terms.x_bias = call.x_bias;
  terms.gate = call.gate;
  terms.residual_scale = call.residual_scale;
  terms.dropout = call.dropout;
  terms.rng = call.rng;
  return terms;
}

NormForward without_norm(const MaskCall& call) {
  return without_norm(AddForward{.sum = call.mask, .dropout = call.dropout, .rng = call.rng});
}

NormBackward without_norm(const AddBackward& call) {
  NormBackward terms;
  terms.dy = call.dsum;
  terms.dx = call.dx;
  terms.dresidual = call.dresidual;
  terms.accumulate = call.accumulate;
  terms.workspace = call.workspace;
  terms.sm_margin = call.sm_margin;
  terms.dependent_launch = call.dependent_launch;
  terms.x = call.x;
  terms.x_bias = call.x_bias;
  terms.gate = call.gate;
  terms.dx_bias = call.dx_bias;
  terms.dgate = call.dgate;
  terms.residual_scale = call.residual_scale;
  terms.dropout = call.dropout;
  terms.rng = call.rng;
  return terms;
}

}  // namespace addnorm::detail
