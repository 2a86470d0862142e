#include "activation/check.hpp"

#include <cstdlib>

#include "common/call.hpp"
#include "common/errors.hpp"
#include "common/memory.hpp"

namespace addnorm::detail {
namespace {

// For the operands that may come from halves().
Status describe_half(const char* name, const Tensor& tensor, const Lead& lead, const Shape& shape, View& view) {
  Status status = describe(name, tensor, Fit::same, lead, shape, view);
  if (!status.ok() && view && std::abs(view.shape[kColAxis] - shape[kColAxis]) == 1) {
    status = {kInvalid, "%s; an odd last axis has no equal halves", status.message()};
  }
  return status;
}

Status check_gated(const View& view, const View& up) {
  if (!view || up) return {};
  return {kInvalid, "%s is given without up, which it needs", view.name};
}

// What the two directions have in common.
template <class Call>
Status describe_function(const Call& call, ActivationViews& views) {
  const Lead lead{"x", call.x, views.x};
  ADDNORM_TRY(describe_lead(lead, views.x));
  const Shape& shape = views.x.shape;
  ADDNORM_TRY(describe_half("up", call.up, lead, shape, views.up));
  ADDNORM_TRY(describe("bias", call.bias, Fit::broadcast, lead, shape, views.bias));
  ADDNORM_TRY(describe("up_bias", call.up_bias, Fit::broadcast, lead, shape, views.up_bias));
  ADDNORM_TRY(describe("y", call.y, Fit::same, lead, shape, views.y));
  ADDNORM_TRY(check_gated(views.up_bias, views.up));
  return check(call.fn);
}

}  // namespace

Status check(Activation fn) {
  if (fn <= Activation::silu) return {};
  return {kInvalid, "fn is %d, which names no Activation", static_cast<int>(fn)};
}

Status describe(const ActivationForward& call, ActivationViews& views) {
  ADDNORM_TRY(describe_function(call, views));
  if (!call.y.present && !call.quantized.codes.present) return {kInvalid, "y is required, or quantized.codes"};
  return describe(call.quantized, {"x", call.x, views.x}, views.x.shape, views.quantized);
}

Status describe(const ActivationBackward& call, ActivationViews& views) {
  ADDNORM_TRY(describe_function(call, views));
  if (!call.dy.present) return {kInvalid, "dy is required"};
  if (!call.dx.present) return {kInvalid, "dx is required"};
  const Lead lead{"x", call.x, views.x};
  const Shape& shape = views.x.shape;
  ADDNORM_TRY(describe("dy", call.dy, Fit::same, lead, shape, views.dy));
  ADDNORM_TRY(describe_half("dx", call.dx, lead, shape, views.dx));
  ADDNORM_TRY(describe_half("dup", call.dup, lead, shape, views.dup));
  ADDNORM_TRY(describe("dbias", call.dbias, Fit::broadcast, lead, shape, views.dbias));
  ADDNORM_TRY(describe("dup_bias", call.dup_bias, Fit::broadcast, lead, shape, views.dup_bias));
  ADDNORM_TRY(check_gated(views.dup, views.up));
  ADDNORM_TRY(check_gated(views.dup_bias, views.up));
  ADDNORM_TRY(check_gradient(call.dbias, views.dbias, call.bias, views.bias));
  ADDNORM_TRY(check_gradient(call.dup_bias, views.dup_bias, call.up_bias, views.up_bias));
  return check_margin(call.sm_margin);
}

[[gnu::flatten]] Status check_memory(const ActivationViews& v) {
  const QuantizedViews& q = v.quantized;
  return check_memory(Present(v.x, v.bias, v.up, v.up_bias, v.dy), Present(v.y, v.dx, v.dup, v.dbias, v.dup_bias),
                      Present(q.codes, q.found_scale, q.amax), Present(q.given_scale));
}

Status check(const ActivationForward& call) { return check_call<ActivationViews>(call); }
Status check(const ActivationBackward& call) { return check_call<ActivationViews>(call); }

}  // namespace addnorm::detail
