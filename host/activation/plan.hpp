// How an activation call is laid out on a GPU. Plans are plain values from pure functions, so they can be tested.
#pragma once

#include <cstddef>

#include "activation/check.hpp"
#include "activation/launch.hpp"
#include "addnorm/activation.hpp"
#include "common/device.hpp"
#include "common/plan.hpp"
#include "common/reduction.hpp"
#include "common/rows.hpp"

namespace addnorm::detail::activations {

using ForwardPlan = Launch<ForwardArgs>;
using QuantizedPlan = Launch<QuantizedArgs>;

struct BackwardPlan : Launch<BackwardArgs> {
  ReducePlan reduce;
  std::size_t workspace_bytes = 0;
};

// `views` come from describe(). Pointers matter only for their alignment, and may be null. A backward plan
// for just x and dbias is for launch_sums().
ForwardPlan plan(const ActivationForward& call, const ActivationViews& views, const Device& device);
BackwardPlan plan(const ActivationBackward& call, const ActivationViews& views, const Device& device);
QuantizedPlan plan_quantized(const ActivationForward& call, const ActivationViews& views, const Device& device);

// Halves of one tensor fill each other's gaps, so whole chunks may be copied across their ends.
void join_halves(const ActivationViews& views, const RowSpace& rows, Operand& x, Operand& up);

}  // namespace addnorm::detail::activations
