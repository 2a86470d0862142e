// The activation calls: check the arguments, plan, launch.
#include "addnorm/activation.hpp"

#include "activation/plan.hpp"
#include "common/call.hpp"
#include "common/errors.hpp"
#include "common/workspace.hpp"

namespace addnorm {

using namespace detail;

[[gnu::flatten]] Status activation(const ActivationForward& call, Stream stream) noexcept {
  ActivationViews views;
  Device device;
  ADDNORM_TRY(prepare(call, views, device, stream));
  if (views.x.empty()) return {};
  const auto run = [&](const auto& p) {
    return to_status(launch(p.kernel, p.shape, p.args, make_queue(device, stream, call.dependent_launch)),
                     "launching the activation kernel");
  };
  return views.quantized.codes ? run(activations::plan_quantized(call, views, device))
                               : run(activations::plan(call, views, device));
}

[[gnu::flatten]] Status activation_backward(const ActivationBackward& call, Stream stream) noexcept {
  ActivationViews views;
  Device device;
  ADDNORM_TRY(prepare(call, views, device, stream));
  ADDNORM_TRY(check_margin(call.sm_margin, device));
  const activations::BackwardPlan p = activations::plan(call, views, device);
  ADDNORM_TRY(check_workspace(call.workspace, p.workspace_bytes, views.all(), device, stream));

  const Queue queue = make_queue(device, stream, call.dependent_launch);
  cudaError_t error = cudaSuccess;
  if (p.shape.blocks > 0) error = launch(p.kernel, p.shape, p.args, queue);
  if (error == cudaSuccess && p.reduce.shape.blocks > 0) error = launch_reduce(p.reduce.shape, p.reduce.args, queue);
  return to_status(error, "launching the activation's backward kernels");
}

std::size_t workspace_bytes(const ActivationBackward& call) noexcept {
  ActivationViews views;
  Device device;
  if (!describe(call, views).ok() || !current_device(device).ok() || !check_margin(call.sm_margin, device).ok()) {
    return 0;
  }
  return activations::plan(call, views, device).workspace_bytes;
}

}  // namespace addnorm
