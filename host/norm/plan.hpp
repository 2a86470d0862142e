// How a norm call is laid out on a GPU. Plans are plain values from pure functions, so they can be tested and forced.
#pragma once

#include <cstddef>
#include <optional>

#include "addnorm/norm.hpp"
#include "common/device.hpp"
#include "common/plan.hpp"
#include "common/reduction.hpp"
#include "common/walk.hpp"
#include "norm/check.hpp"
#include "norm/geometry.hpp"
#include "norm/launch.hpp"

namespace addnorm::detail {

struct ForwardPlan : Launch<FusedForwardArgs> {
  Geometry geometry;
  bool streamed = false;
  bool fusion = false;  // Otherwise the kernel is a plain one, and takes only the ForwardArgs.
};

// All but the last kernel, which plan_reduce() derives from this.
struct BackwardPlan {
  Geometry geometry;
  std::optional<Launch<BackwardArgs>> row_sums;  // For streamed rows.
  Launch<FusedBackwardArgs> main;
  bool fusion = false;  // Otherwise the main kernel is a plain one, and takes only the BackwardArgs.
  Shape shape{};        // The call's, collapsed.
  int walked_axis = kNoAxis;
  std::size_t workspace_bytes = 0;
};

// `views` come from describe(). Pointers matter only for their alignment, and may be null.
ForwardPlan plan(Norm norm, const NormForward& call, const ForwardViews& views, const Device& device,
                 const std::optional<Geometry>& forced);
BackwardPlan plan(Norm norm, const NormBackward& call, const BackwardViews& views, const Device& device,
                  const std::optional<Geometry>& forced);

// The kernel that finishes the gradients. No refusal depends on it, so a call plans it while the main one runs.
ReducePlan plan_reduce(const BackwardPlan& plan, const NormBackward& call, const BackwardViews& views,
                       const Device& device);

// The public calls, with the geometry forced. Any geometry within the kernels' limits serves any width.
Status run(Norm norm, const NormForward& call, Stream stream, const std::optional<Geometry>& forced);
Status run(Norm norm, const NormBackward& call, Stream stream, const std::optional<Geometry>& forced);
std::size_t workspace_bytes(const NormBackward& call, const std::optional<Geometry>& forced);

}  // namespace addnorm::detail
