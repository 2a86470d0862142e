#include "activation/plan.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "activation/schedule.hpp"
#include "common/arithmetic.hpp"
#include "common/rows.hpp"
#include "common/staging.hpp"
#include "common/walk.hpp"
#include "common/workspace.hpp"

namespace addnorm::detail::activations {
namespace {

using std::int64_t;

auto streams(auto& v) { return std::array{&v.x, &v.up, &v.y, &v.dy, &v.dx, &v.dup}; }
auto per_column(const ActivationViews& v) { return std::array{&v.bias, &v.up_bias, &v.dbias, &v.dup_bias}; }

// The rows as the kernels see them.
struct Rows : WalkedRows {
  int last_cols = kSpanCols;  // The most that a span has in the last row.
  int bias_cols = 0;          // The call's own width, if biases repeat along a row.
};

// Cuts dense operands anew, into rows of at most one span.
Rows flatten(ActivationViews& v, int cols, int bias_cols) {
  const int64_t elements = row_count(v.x.shape) * v.x.shape[kColAxis];
  const int64_t rows = ceil_div<int64_t>(elements, cols);
  const Shape shape{1, 1, rows, cols};
  for (View* view : streams(v)) {
    if (!*view) continue;
    view->shape = shape;
    view->strides = {0, 0, cols * view->element_bytes, view->element_bytes};
  }
  return {{shape, kColAxis - 1}, static_cast<int>(elements - (rows - 1) * cols), bias_cols};
}

// Without biases, columns mean nothing, and a dense call's width and rank cost nothing. With them, its narrow rows
// share spans. Otherwise threads walk the longest axis along which the biases and their gradients stay the same.
Rows arrange_rows(const ActivationViews& v, std::optional<ActivationViews>& flat) {
  if (!any_present(streams(v), [](const View& view) { return !view.dense; })) {
    if (!any_present(per_column(v))) return flatten(flat.emplace(v), kSpanCols, 0);
    const int cols = static_cast<int>(v.x.shape[kColAxis]);
    const auto is_not_one_row = [&](const View& view) { return !equal(view.shape, {1, 1, 1, cols}); };
    if (cols <= kSpanCols / 2 && !any_present(per_column(v), is_not_one_row))
      return flatten(flat.emplace(v), kSpanCols / cols * cols, cols);
  }
  const Shape shape = collapse(v.x.shape, v.all());
  int walk = kNoAxis;
  int64_t longest = 1;
  for (int axis = 0; axis < kColAxis; ++axis) {
    if (shape[axis] <= longest || vary_along(per_column(v), axis)) continue;
    walk = axis;
    longest = shape[axis];
  }
  return {{shape, walk}};
}

KernelChoice choose_kernel(const ActivationViews& v, const Rows& rows) {
  constexpr int64_t kMostSpans = 1 << 30;  // For 32-bit numbers.
  Access access = choose_access(v.x.dtype, rows.shape(), rows.groups().axes().rank, streams(v),
                                std::array{&v.bias, &v.up_bias}, {});
  if (rows.last_cols * v.x.element_bytes % kChunkBytes != 0) access = std::max(access, Access::shifted);
  const bool huge = row_count(rows.shape()) * ceil_div<int64_t>(rows.shape()[kColAxis], kSpanCols) > kMostSpans;
  const KernelChoice lean{access, v.x.dtype, kLanes, kThreadCols};
  return huge || !is_compiled(lean) ? KernelChoice{Access::general, DType::bf16, kLanes, kThreadCols} : lean;
}

// A span's shared memory: a ring of stages, then the biases in fp32.
struct SpanSlots {
  int x, up, dy, stage_bytes, bias, up_bias, bytes;

  SpanSlots(const ActivationViews& v, Access access, int stages) {
    Slots slots({access, v.x.dtype, kLanes, kThreadCols});
    x = slots.take(v.x, std::array{&v.y, &v.dx, &v.dup});
    up = slots.take(v.up);
    dy = slots.take(v.dy);
    stage_bytes = slots.bytes();
    const int bias_bytes = slot_bytes(kSpanCols, sizeof(float), access);
    bias = std::max<int>(stages * stage_bytes, v.dbias ? kSpanCols * sizeof(float) : 0);  // Sums merge in the ring.
    up_bias = bias + (v.bias ? bias_bytes : 0);
    bytes = up_bias + (v.up_bias ? bias_bytes : 0);
  }
};

// What the two directions plan alike.
class Planner {
 public:
  Planner(const ActivationViews& views, const Pipeline& pipeline, const Device& device, int sm_margin)
      : rows_(arrange_rows(views, flat_)),
        v_(flat_ ? *flat_ : views),
        stages_(pipeline.stages),
        kernel_(choose_kernel(v_, rows_)),
        work_{rows_.groups().axes().count, rows_.group_rows(), ceil_div<int64_t>(rows_.shape()[kColAxis], kSpanCols),
              v_.dbias || v_.dup_bias},
        // Alignment has no say in the schedule, so it changes neither the workspace nor the order of the sums.
        room_{device.sms - sm_margin, sm_margin > 0, pipeline.threads, device.shared_bytes,
              SpanSlots(v_, Access::general, pipeline.stages).bytes},
        schedule_(schedule(work_, room_)),
        slots_(v_, kernel_.access, static_cast<int>(std::min<int64_t>(pipeline.stages, schedule_.rounds))) {}

  template <class Call, class Plan>
  void fill(const Call& call, Plan& plan) const {
    ForwardArgs& args = plan.args;
    fill(args.walk);
    bind(args.x, v_.x, slots_.x);
    bind(args.bias, v_.bias, slots_.bias);
    bind(args.up, v_.up, slots_.up);
    bind(args.up_bias, v_.up_bias, slots_.up_bias);
    bind(args.y, v_.y);
    args.fn = call.fn;
    args.value_type = (v_.y ? v_.y : v_.dy).dtype;
    args.round_before_gate = call.round_before_gate && v_.up;
    join_halves(v_, rows_.groups(), args.x, args.up);

    const int block_spans = schedule_.teams * schedule_.block_strips;
    plan.kernel = kernel_;
    // Without a margin the hardware deals out the items.
    plan.shape = {
        .blocks = static_cast<unsigned>(std::min<int64_t>(args.walk.items, room_.has_margin ? room_.sms : INT32_MAX)),
        .threads_x = kLanes,
        .threads_y = block_spans,
        .shared_bytes = block_spans * slots_.bytes};
  }

  void fill_gradients(const ActivationBackward& call, BackwardPlan& plan) const {
    bind(plan.args.dy, v_.dy, slots_.dy);
    bind(plan.args.dx, v_.dx);
    bind(plan.args.dup, v_.dup);

    Carver workspace(call.workspace.data);
    const auto partials_of = [&](const View& gradient) -> float* {
      if (!gradient) return nullptr;
      const int64_t row_bytes = work_.spans * kSpanCols * int64_t{sizeof(float)};
      View view = rows_.partials(workspace.take(work_.groups * schedule_.most_partitions * row_bytes),
                                 schedule_.partitions, rows_.shape()[kColAxis], row_bytes);
      if (const int cols = rows_.bias_cols; cols != 0) {
        view.shape = {1, schedule_.partitions, kSpanCols / cols, cols};
        view.strides = {0, row_bytes, cols * view.element_bytes, view.element_bytes};
      }
      plan.reduce.add(view, view.shape, gradient, call.accumulate, room_.sms);
      return reinterpret_cast<float*>(view.data);
    };
    plan.args.dbias_partials = partials_of(v_.dbias);
    plan.args.dup_bias_partials = partials_of(v_.dup_bias);
    plan.workspace_bytes = workspace.bytes();
  }

 private:
  void fill(Walk& walk) const {
    walk.layout.cols = static_cast<int>(rows_.shape()[kColAxis]);
    walk.layout.span_cols = kSpanCols;
    walk.layout.span_bytes = slots_.bytes;
    rows_.groups().bind(walk.groups);
    walk.spans = make_divisor(work_.spans);
    walk.partitions = make_divisor(schedule_.partitions);
    walk.block_strips = make_divisor(schedule_.block_strips);
    walk.teams = schedule_.teams;
    walk.strips = work_.groups * schedule_.partitions * work_.spans;
    walk.items = ceil_div<int64_t>(walk.strips, schedule_.block_strips);
    walk.rounds = schedule_.rounds;
    walk.round_rows = schedule_.partitions * schedule_.teams;
    walk.last_row = work_.rows - 1;
    walk.last_row_cols = rows_.last_cols;
    walk.stages = stages_;
    walk.stage_bytes = slots_.stage_bytes;
    if (rows_.bias_cols != 0) walk.bias_cols = make_divisor(rows_.bias_cols);
  }

  void bind(Operand& operand, const View& view, int slot = kUnstaged) const {
    rows_.bind(operand, view);
    operand.slot = slot;
  }

  std::optional<ActivationViews> flat_;  // The views, if they were cut anew.
  Rows rows_;
  const ActivationViews& v_;
  int stages_;
  KernelChoice kernel_;
  Work work_;
  Room room_;
  Schedule schedule_;
  SpanSlots slots_;
};

}  // namespace

[[gnu::hot]] void join_halves(const ActivationViews& v, const RowSpace& rows, Operand& x, Operand& up) {
  if (!v.up) return;
  const View& first = v.x.address() <= v.up.address() ? v.x : v.up;
  const int64_t half_bytes = first.shape[kColAxis] * first.element_bytes;
  const bool adjacent =
      first.strides[kColAxis] == first.element_bytes && std::abs(v.up.address() - v.x.address()) == half_bytes;
  if (!adjacent || v.up.dtype != v.x.dtype || !equal(v.up.strides, v.x.strides)) return;
  View packed = first;
  packed.shape[kColAxis] *= 2;
  packed.end += half_bytes;
  packed.gapless = is_gapless(packed);
  const Operand whole = rows.operand(packed);
  x.inner_rows_start = up.inner_rows_start = whole.inner_rows_start;
  x.inner_rows_bytes = up.inner_rows_bytes = whole.inner_rows_bytes;
}

[[gnu::flatten]] ForwardPlan plan(const ActivationForward& call, const ActivationViews& views, const Device& device) {
  ForwardPlan plan;
  if (!views.x.empty()) Planner(views, kForward, device, 0).fill(call, plan);
  return plan;
}

[[gnu::flatten]] BackwardPlan plan(const ActivationBackward& call, const ActivationViews& views, const Device& device) {
  BackwardPlan plan;
  if (views.x.empty()) {
    // Whatever gradients have elements are sums of nothing.
    for (const View* gradient : {&views.dbias, &views.dup_bias}) {
      if (!gradient->empty() && !call.accumulate)
        plan.reduce.add(View{}, gradient->shape, *gradient, false, device.sms);
    }
    return plan;
  }
  const bool light = views.x.element_bytes + views.dy.element_bytes + views.up.element_bytes == 4;
  const Planner planner(views, !views.dx ? kSums : light ? kLightBackward : kBackward, device, call.sm_margin);
  planner.fill(call, plan);
  planner.fill_gradients(call, plan);
  return plan;
}

}  // namespace addnorm::detail::activations
