// Plans the kernel that adds up what backward's main kernel leaves in the workspace.
#include <array>
#include <cstddef>
#include <cstdint>

#include "common/arithmetic.hpp"
#include "common/walk.hpp"
#include "norm/gradients.hpp"
#include "norm/plan.hpp"

namespace addnorm::detail {
namespace {

// With no rows, whatever gradients have elements are sums of nothing.
void add_zeros(ReducePlan& reduce, const NormBackward& call, const BackwardViews& v, int sms) {
  for (const View* gradient : {&v.dresidual, &v.dweight, &v.dbias, &v.dx_bias, &v.dgate}) {
    if (gradient->empty() || (call.accumulate && gradient != &v.dresidual)) continue;
    reduce.add(kAbsent, gradient->shape, *gradient, false, sms);
  }
}

void add_sums(ReducePlan& reduce, const BackwardPlan& plan, const NormBackward& call, const BackwardViews& v, int sms) {
  const FusedBackwardArgs& args = plan.main.args;
  const Gradients gradients(v);
  const WalkedRows walk(plan.shape, plan.walked_axis);
  const std::int64_t cols = plan.shape[kColAxis];
  const auto add = [&](const View& source, const View& gradient, bool accumulate) {
    reduce.add(source, source.shape, gradient, accumulate, sms);
  };

  // In the order of Gradients::Parameter.
  const std::array partials{args.dweight_partials, args.dbias_partials, args.dx_bias_partials, args.dgate_partials};
  const std::int64_t row_bytes = args.partial_cols * std::int64_t{sizeof(float)};
  for (std::size_t i = 0; i < partials.size(); ++i) {
    if (!*gradients.summed[i]) continue;
    add(walk.partials(reinterpret_cast<char*>(partials[i]), args.partitions.value, cols, row_bytes),
        *gradients.summed[i], call.accumulate);
  }
  if (*gradients.row_dgate) {
    add(walk.partials(args.dgate_spans.data, ceil_div<std::int64_t>(cols, args.layout.span_cols)), v.dgate,
        call.accumulate);
  }
  if (*gradients.summed_dresidual) {
    reduce.add(dresidual_is_dx(call, v) ? v.dx : walk.partials(args.dresidual.data, cols), plan.shape, v.dresidual,
               false, sms);
  }
}

}  // namespace

[[gnu::flatten]] ReducePlan plan_reduce(const BackwardPlan& plan, const NormBackward& call, const BackwardViews& views,
                                        const Device& device) {
  ReducePlan reduce;
  if (views.dy.empty()) {
    add_zeros(reduce, call, views, device.sms);
  } else {
    add_sums(reduce, plan, call, views, device.sms - call.sm_margin);
  }
  return reduce;
}

}  // namespace addnorm::detail
