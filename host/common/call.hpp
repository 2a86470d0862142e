// The checks that every call starts with. A family supplies describe() and check_memory() for its own call and views.
#pragma once

#include "common/device.hpp"
#include "common/errors.hpp"

namespace addnorm::detail {

// Those that need no device, which the reference shares.
template <class CallViews, class Call>
Status check_call(const Call& call) {
  CallViews views;
  ADDNORM_TRY(describe(call, views));
  return check_memory(views);
}

template <class Call, class CallViews>
[[gnu::flatten]] Status prepare(const Call& call, CallViews& views, Device& device, Stream stream) {
  ADDNORM_TRY(describe(call, views));
  ADDNORM_TRY(check_memory(views));
  ADDNORM_TRY(current_device(device));
  return check_reachable(device, stream, views.all());
}

inline Status check_margin(int sm_margin) {
  if (sm_margin >= 0) return {};
  return {kInvalid, "sm_margin is %d; it must not be negative", sm_margin};
}

// For a margin that has passed the check above.
inline Status check_margin(int sm_margin, const Device& device) {
  if (sm_margin < device.sms) return {};
  return {kInvalid, "sm_margin is %d; it must leave at least one of the device's %d SMs", sm_margin, device.sms};
}

}  // namespace addnorm::detail
