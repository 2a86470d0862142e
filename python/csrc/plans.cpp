// The FFN's plans, which the binding makes on first use and keeps.
#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <tuple>

#include "run.hpp"

namespace addnorm::binding {

void complete(FfnConfig& config, const Tensor& input, const Tensor& weight2) {
  constexpr std::uint64_t kLeastRows = 1 << 14;  // So that most programs need one plan for each shape of layer.
  const Dims& x = input.shape;
  if (x.rank < 1 || x.rank > kMaxRank || weight2.shape.rank != 2) {
    throw std::invalid_argument("x has " + std::to_string(x.rank) + " axes and weight2 " +
                                std::to_string(weight2.shape.rank) + "; x must have 1 to 4, and weight2 2");
  }
  const int out_axis = config.layout == WeightLayout::out_in ? 0 : 1;
  config.dtype = input.dtype;
  config.max_rows = static_cast<std::int64_t>(std::bit_ceil(std::max<std::uint64_t>(row_count(x), kLeastRows)));
  config.in_features = x[x.rank - 1];
  config.hidden_features = weight2.shape[1 - out_axis];
  config.out_features = weight2.shape[out_axis];
}

const FfnPlan& plan_for(const FfnConfig& config, Device device) {
  const FfnConfig& c = config;
  const std::tuple key{device.index, c.dtype,  c.max_rows, c.in_features,       c.hidden_features, c.out_features,
                       c.fn,         c.gating, c.layout,   c.round_before_gate, c.training,        c.tf32};
  // Never destroyed: at exit, CUDA may be gone already.
  static auto& plans = *new std::map<std::remove_const_t<decltype(key)>, FfnPlan>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  FfnPlan plan;
  check(make_plan(c, plan));
  return plans[key] = plan;
}

}  // namespace addnorm::binding
