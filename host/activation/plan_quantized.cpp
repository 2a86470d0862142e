// Every threshold here is reasoned from counts, not measured.
#include <algorithm>
#include <cstdint>

#include "activation/plan.hpp"
#include "common/arithmetic.hpp"
#include "common/rows.hpp"
#include "norm/layout.hpp"

namespace addnorm::detail::activations {
namespace {

using std::int64_t;

constexpr int kMaxCluster = 8;      // The most that every GPU with clusters allows.
constexpr int kBlockThreads = 128;  // When teams share a block. Small blocks fill an SM evenly as they come and go.
constexpr int kShortSpanCols = kLanes * kFullThreadCols;

// Short spans idle the fewest lanes, but only whole warps can share a row's maximum.
KernelChoice choose_kernel(const ActivationViews& v, const RowSpace& rows, bool per_row) {
  constexpr int64_t kMostTeams = 1 << 30;  // For 32-bit numbers.
  const QuantizedViews& q = v.quantized;
  const int64_t spans = ceil_div<int64_t>(v.x.shape[kColAxis], kShortSpanCols);
  const Access access = choose_access(v.x.dtype, v.x.shape, rows.axes().rank, Present(v.x, v.up, v.y),
                                      Present(v.bias, v.up_bias), Present(q.codes, q.found_scale));
  const int lanes = per_row && spans > 1 ? kWarpSize : kLanes;
  const KernelChoice lean{std::max(access, code_access(q)), v.x.dtype, lanes, kFullThreadCols};
  const bool suits = lean.access != Access::general && rows.axes().count * spans <= kMostTeams;
  return suits && has_quantized_kernel(lean) ? lean
                                             : KernelChoice{Access::general, DType::bf16, lanes, kFullThreadCols};
}

// Returns the bytes of a span's slots.
int deal_slots(Activation fn, const ActivationViews& v, const KernelChoice& kernel, QuantizedArgs& args) {
  constexpr View kParked{.element_bytes = sizeof(float)};
  Slots slots(kernel);
  args.x.slot = slots.take(holds_back(fn) ? kParked : v.x, Present(v.y));
  args.up.slot = slots.take(v.up_bias ? kParked : v.up);
  args.bias_slot = slots.take(kAbsent, Present(v.bias, v.up_bias));
  return slots.bytes();
}

// The warps that hold a row, or one of its fewest equal tiles. A cluster keeps them to half an SM a block, so that one
// block loads while another computes.
Geometry row_geometry(int64_t cols, Access access, int span_bytes, const Device& device) {
  const int room = device.shared_bytes - team_bytes(kWarpSize * kMaxCluster);
  const int64_t most = std::min(quantized_sm_threads(access) / kWarpSize, room / span_bytes);
  const int64_t warps = ceil_div<int64_t>(cols, kWarpSize * kFullThreadCols);
  int cluster = 1;
  while (device.has_clusters() && cluster < kMaxCluster && 2 * warps > cluster * most) cluster *= 2;
  const int64_t tiles = ceil_div(warps, cluster * most);
  return {kFullThreadCols, static_cast<int>(ceil_div(warps, cluster * tiles)) * kWarpSize, cluster};
}

}  // namespace

QuantizedPlan plan_quantized(const ActivationForward& call, const ActivationViews& v, const Device& device) {
  QuantizedPlan plan;
  if (v.x.empty()) return plan;
  const int64_t cols = v.x.shape[kColAxis];
  const RowSpace rows(collapse(v.x.shape, v.all()));
  plan.kernel = choose_kernel(v, rows, call.quantized.scaling == Scaling::per_row);
  QuantizedArgs& args = plan.args;
  args = {.rows = rows.axes(),
          .x = rows.operand(v.x),
          .bias = rows.operand(v.bias),
          .up = rows.operand(v.up),
          .up_bias = rows.operand(v.up_bias),
          .y = rows.operand(v.y),
          .quantization = make_quantize_args(call.quantized, v.quantized, rows),
          .fn = call.fn,
          .value_type = (v.y ? v.y : v.x).dtype,
          .round_before_gate = call.round_before_gate && v.up};
  join_halves(v, rows, args.x, args.up);

  const bool walks_row = plan.kernel.lanes == kWarpSize;
  int span_bytes = 0;
  const auto lay_out = [&] {
    span_bytes = deal_slots(call.fn, v, plan.kernel, args);
    return walks_row ? row_geometry(cols, plan.kernel.access, span_bytes, device) : Geometry{kFullThreadCols, kLanes};
  };
  Geometry geometry = lay_out();
  if (walks_row && geometry.tile_cols() < cols && !takes_tiles(plan.kernel)) {
    plan.kernel.access = Access::shifted;
    geometry = lay_out();
  }
  const int64_t tiles = ceil_div<int64_t>(cols, geometry.tile_cols());
  args.team_tiles = walks_row ? static_cast<int>(tiles) : 1;
  args.row_teams = make_divisor(walks_row ? 1 : tiles);

  const int64_t teams = args.rows.count * args.row_teams.value;
  const bool few = teams * geometry.threads < int64_t{device.sms} * kBlockThreads;
  const bool alone = geometry.threads > kWarpSize || geometry.cluster > 1;
  const int block_teams = alone ? 1 : (few ? kWarpSize : kBlockThreads) / geometry.threads;
  const BlockLayout block(geometry, cols, block_teams, span_bytes);
  args.layout = block.rows;
  plan.shape = block.shape;
  // It takes 2^35 rows to pass CUDA's limit, and then the launch fails.
  plan.shape.blocks =
      static_cast<unsigned>(std::min<int64_t>(ceil_div<int64_t>(teams, block_teams) * geometry.cluster, UINT32_MAX));
  return plan;
}

}  // namespace addnorm::detail::activations
