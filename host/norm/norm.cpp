// The norm and add calls: check the arguments, plan, launch.
#include "addnorm/norm.hpp"

#include "addnorm/residual.hpp"
#include "common/call.hpp"
#include "common/errors.hpp"
#include "common/workspace.hpp"
#include "norm/plan.hpp"

namespace addnorm {
namespace detail {
namespace {

// `checked` is the caller's own struct, so that a message names its members. `call` is the same, as plans take it.
template <class Call>
[[gnu::flatten]] Status run_forward(Norm norm, const Call& checked, const NormForward& call, Stream stream,
                                    const std::optional<Geometry>& forced) {
  Zeroed<ForwardViews> zeroed;
  ForwardViews& views = zeroed.value;
  Device device;
  ADDNORM_TRY(prepare(checked, views, device, stream));
  const ForwardPlan p = plan(norm, call, views, device, forced);
  if (p.shape.blocks == 0) return {};
  const Queue queue = make_queue(device, stream, call.dependent_launch);
  const auto launch = [&]<class Args>(const Args& args) {
    return (p.streamed ? launch_streamed_forward<Args> : launch_forward<Args>)(p.kernel, p.shape, args, queue);
  };
  return to_status(p.fusion ? launch(p.args) : launch(static_cast<const ForwardArgs&>(p.args)),
                   "launching the forward kernel");
}

template <class Call>
[[gnu::flatten]] Status run_backward(Norm norm, const Call& checked, const NormBackward& call, Stream stream,
                                     const std::optional<Geometry>& forced) {
  Zeroed<BackwardViews> zeroed;
  BackwardViews& views = zeroed.value;
  Device device;
  ADDNORM_TRY(prepare(checked, views, device, stream));
  ADDNORM_TRY(check_margin(call.sm_margin, device));
  const BackwardPlan p = plan(norm, call, views, device, forced);
  ADDNORM_TRY(check_workspace(call.workspace, p.workspace_bytes, views.all(), device, stream));

  const Queue queue = make_queue(device, stream, call.dependent_launch);
  const auto launch = [&](const auto& args) { return launch_backward(p.main.kernel, p.main.shape, args, queue); };
  cudaError_t error = cudaSuccess;
  if (p.row_sums) error = launch_row_sums(p.row_sums->kernel, p.row_sums->shape, p.row_sums->args, queue);
  if (error == cudaSuccess && p.main.shape.blocks > 0) {
    error = p.fusion ? launch(p.main.args) : launch(static_cast<const BackwardArgs&>(p.main.args));
  }
  if (error == cudaSuccess) {
    const ReducePlan reduce = plan_reduce(p, call, views, device);
    if (reduce.shape.blocks > 0) error = launch_reduce(reduce.shape, reduce.args, queue);
  }
  return to_status(error, "launching the backward kernels");
}

template <class Call>
std::size_t size_workspace(Norm norm, const Call& checked, const NormBackward& call,
                           const std::optional<Geometry>& forced) {
  BackwardViews views;
  Device device;
  const bool valid =
      describe(checked, views).ok() && current_device(device).ok() && check_margin(call.sm_margin, device).ok();
  return valid ? plan(norm, call, views, device, forced).workspace_bytes : 0;
}

}  // namespace

Status run(Norm norm, const NormForward& call, Stream stream, const std::optional<Geometry>& forced) {
  return run_forward(norm, call, call, stream, forced);
}

Status run(Norm norm, const NormBackward& call, Stream stream, const std::optional<Geometry>& forced) {
  return run_backward(norm, call, call, stream, forced);
}

std::size_t workspace_bytes(const NormBackward& call, const std::optional<Geometry>& forced) {
  return size_workspace(Norm::layer, call, call, forced);
}

}  // namespace detail

using detail::Norm;
using detail::without_norm;

Status layer_norm(const NormForward& call, Stream stream) noexcept {
  return detail::run(Norm::layer, call, stream, {});
}
Status rms_norm(const NormForward& call, Stream stream) noexcept { return detail::run(Norm::rms, call, stream, {}); }

Status residual_add(const AddForward& call, Stream stream) noexcept {
  return detail::run_forward(Norm::none, call, without_norm(call), stream, {});
}

Status dropout_mask(const Tensor& mask, float dropout, const Rng& rng, Stream stream) noexcept {
  const detail::MaskCall call{mask, dropout, rng};
  return detail::run_forward(Norm::none, call, without_norm(call), stream, {});
}

Status layer_norm_backward(const NormBackward& call, Stream stream) noexcept {
  return detail::run(Norm::layer, call, stream, {});
}

Status rms_norm_backward(const NormBackward& call, Stream stream) noexcept {
  return detail::run(Norm::rms, call, stream, {});
}

Status residual_add_backward(const AddBackward& call, Stream stream) noexcept {
  return detail::run_backward(Norm::none, call, without_norm(call), stream, {});
}

std::size_t workspace_bytes(const NormBackward& call) noexcept { return detail::workspace_bytes(call, {}); }

std::size_t workspace_bytes(const AddBackward& call) noexcept {
  return detail::size_workspace(Norm::none, call, without_norm(call), {});
}

}  // namespace addnorm
