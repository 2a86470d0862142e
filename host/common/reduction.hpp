// Plans the kernel that finishes gradients.
#pragma once

#include "common/view.hpp"
#include "reduce/launch.hpp"

namespace addnorm::detail {

struct ReducePlan {
  LaunchShape shape{.threads_x = kReduceThreads};  // No blocks if there is nothing to do.
  // Left as it is past `count`: the kernel reads no further, and zeroing it would show in a call's cost.
  union {
    ReduceArgs args;
  };
  int count = 0;

  ReducePlan() {}

  // Sums `source`, which has the extents `full`, over the axes along which `target` is broadcast. An absent source
  // counts as zeros.
  void add(const View& source, const Shape& full, const View& target, bool accumulate, int sms);
};

}  // namespace addnorm::detail
