// Every threshold here is reasoned from counts, not measured.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "common/arithmetic.hpp"
#include "common/rows.hpp"
#include "common/walk.hpp"
#include "common/workspace.hpp"
#include "norm/branch.hpp"
#include "norm/gradients.hpp"
#include "norm/layout.hpp"
#include "norm/plan.hpp"

namespace addnorm::detail {
namespace {

using std::int64_t;

constexpr int64_t kMostWaves = 4;

// Clusters that are sure to run at once. One must lie within a GPC, and their sizes differ from chip to chip; asking
// the runtime would make the order of summation differ too.
int resident_clusters(int sms, int cluster) {
  const int sixteenths = cluster <= 2 ? 16 : cluster == 4 ? 14 : 13;
  return std::max(1, floor_div(sms * sixteenths / 16, cluster));
}

// Into how many sets each group's rows are cut, when `units` groups and tiles share `clusters` clusters.
int64_t most_partitions(int64_t rows, int64_t units, int clusters, bool has_sums) {
  int64_t partitions = std::max<int64_t>(1, floor_div<int64_t>(clusters, units));
  // A last wave that leaves many SMs idle matters less among several.
  const int64_t items = units * partitions;
  if (items != clusters && items * 4 < round_up<int64_t>(items, clusters) * 3) {
    partitions = std::max(partitions, std::min(kMostWaves * clusters / units, rows / 32));
  }
  // Time on the rows falls as 1 / P, and time on the partial sums grows with P. Taking a lone SM to move twice its
  // share of the bandwidth, they balance at `balance`. The test spares most calls the wait for a root.
  if (has_sums && rows * clusters < 4 * partitions * partitions * units) {
    const double balance = std::sqrt(static_cast<double>(rows) * clusters / static_cast<double>(units)) / 2;
    partitions = std::min(partitions, static_cast<int64_t>(balance) + 1);
  }
  return std::min(partitions, rows);
}

// Each step fills in its part of the plan, and may rely on those before it.
class Planner {
 public:
  Planner(Norm norm, const NormBackward& call, const BackwardViews& views, const Device& device, BackwardPlan& plan)
      : norm_(norm), call_(call), v_(views), device_(device), plan_(plan) {}

  void run(const std::optional<Geometry>& forced) {
    plan_.geometry = forced ? forced->able_to_stream(cols_) : geometry();
    plan_.shape = walk_.shape();
    plan_.walked_axis = walk_.axis();
    block_ = plan_.geometry;
    // The main kernel gives each tile of a wider row to a block of its own.
    if (cols_ > block_.tile_cols()) block_.cluster = 1;
    describe_operands();
    divide_rows();
    if (fused_) describe_fusion();
    pick_kernel();
    lay_out_block();
    describe_items();
    reserve_partials();
    if (streamed()) sum_rows_first();
    plan_.workspace_bytes = workspace_.bytes();
  }

 private:
  [[nodiscard]] bool streamed() const { return norm_ != Norm::none && cols_ > plan_.geometry.tile_cols(); }

  // fp32 values in the workspace: `cols` of them for each of the call's rows.
  View take_rows(int64_t cols) {
    return walk_.partials(workspace_.take(row_count(walk_.shape()) * cols * int64_t{sizeof(float)}), cols);
  }

  // What the fused kernel keeps in fp32 beside the weight, in the order of their slots.
  [[nodiscard]] std::array<const View*, 4> parked() const {
    return {&column_gate(v_), &x_bias_, gradients_.summed[Gradients::x_bias], gradients_.summed[Gradients::gate]};
  }

  [[nodiscard]] Geometry geometry() const {
    Device room = device_;
    if (fused_) {
      // The first slot may have to pass any fp32 output. Shapes and strides must have no say in a row's bits.
      int col_bytes = 2 * sizeof(float) + v_.dy.element_bytes + v_.dsum.element_bytes + x_.element_bytes;
      for (const View* view : {&v_.gate, &x_bias_, &v_.dx_bias, &v_.dgate}) col_bytes += *view ? sizeof(float) : 0;
      if (col_bytes > kBackwardColBytes) room.shared_bytes = device_.shared_bytes * kBackwardColBytes / col_bytes;
    }
    return (norm_ == Norm::none ? tile_geometry : choose_geometry)(Direction::backward, v_.dy.dtype, cols_, room);
  }

  void divide_rows() {
    tiles_ = cols_ <= block_.tile_cols() ? 1 : ceil_div<int64_t>(cols_, block_.tile_cols());
    const int64_t units = walk_.groups().axes().count * tiles_;
    const int clusters = resident_clusters(sms_, block_.cluster);
    const int64_t most = most_partitions(rows_, units, clusters, any_present(gradients_.summed));
    // The workspace is sized by a bound that never shrinks as a call's rows grow.
    const int64_t groups = walk_.groups().axes().count;
    most_partial_rows_ =
        groups == 1 ? most : std::max(groups, std::min(kMostWaves * clusters / tiles_, groups * rows_));
    rows_per_block_ = ceil_div(rows_, most);
    partitions_ = ceil_div(rows_, rows_per_block_);
    plan_.main.args.items = units * partitions_;
  }

  void describe_items() {
    BackwardArgs& args = plan_.main.args;
    args.group_rows = make_divisor(rows_);
    args.partitions = make_divisor(partitions_);
    args.tiles = make_divisor(tiles_);
  }

  void describe_operands() {
    // Unless it is dx, a broadcast skip's gradient is summed from a full-size one of its own.
    if (*gradients_.summed_dresidual && !dresidual_is_dx_) dresidual_ = take_rows(cols_);
    BackwardArgs& args = plan_.main.args;
    walk_.groups().bind(args.groups);
    args.spec = make_spec(norm_, call_.eps, cols_);
    walk_.bind(args.dy, v_.dy);
    walk_.bind(args.dsum, v_.dsum);
    walk_.bind(args.sum, v_.sum);
    walk_.bind(args.weight, v_.weight);
    walk_.bind(args.mean, norm_ == Norm::layer ? v_.mean : kAbsent);
    walk_.bind(args.rstd, v_.rstd);
    walk_.bind(args.dx, v_.dx);
    walk_.bind(args.dresidual, dresidual_);
    walk_.bind(args.dweight, *gradients_.full[Gradients::weight]);
    walk_.bind(args.dbias, *gradients_.full[Gradients::bias]);
    args.partial_cols = round_up<int64_t>(cols_, kReducePackCols);
    args.saved_statistics = v_.rstd && (v_.mean || norm_ == Norm::rms);
    args.zero_centered_weight = call_.zero_centered_weight;
    args.accumulate = call_.accumulate;
    args.varying_parameters = (walk_.step(v_.weight) | walk_.step(column_gate(v_)) | walk_.step(x_bias_)) != 0;
  }

  void describe_fusion() {
    const int span_cols = std::min(block_.threads, kWarpSize) * block_.thread_cols;
    if (*gradients_.row_dgate) dgate_spans_ = take_rows(ceil_div<int64_t>(cols_, span_cols));
    BackwardFusion& fusion = plan_.main.args;
    plan_.fusion = true;
    fill_branch_options(fusion, norm_, call_, v_, walk_.groups());
    walk_.bind(fusion.x_bias, x_bias_);
    walk_.bind(fusion.gate, v_.gate);
    walk_.bind(fusion.x, x_);
    walk_.bind(fusion.dx_bias, *gradients_.full[Gradients::x_bias]);
    walk_.bind(fusion.dgate, *gradients_.full[Gradients::gate]);
    walk_.bind(fusion.dgate_spans, dgate_spans_);
    fusion.dropout_step = walk_.step(v_.rng.groups);
  }

  void pick_kernel() {
    const BackwardArgs& args = plan_.main.args;
    Access access = choose_access(v_.dy.dtype, walk_.shape(), walk_.groups().axes().rank + 1,
                                  Present(v_.dy, v_.dsum, v_.sum, v_.dx, x_, dresidual_),
                                  Present(v_.weight, column_gate(v_), x_bias_),
                                  Present(v_.mean, v_.rstd, v_.gate, v_.rng.groups, dgate_spans_));
    const bool extras = (dresidual_ && !fused_) || args.varying_parameters || any_present(gradients_.full);
    if (extras || args.items > INT32_MAX / 2) access = Access::general;
    Geometry served = block_;
    if (streamed()) served.thread_cols = kFullThreadCols;  // See takes_streamed_rows().
    plan_.main.kernel = choose_kernel(fused_ ? has_backward_kernel<true> : has_backward_kernel<false>,
                                      std::max(access, dropout_access(v_)), v_.dy.dtype, served);
  }

  // As many teams as have rows, and as many stages as fit.
  void lay_out_block() {
    const KernelChoice& kernel = plan_.main.kernel;
    LaunchShape& shape = plan_.main.shape;
    FusedBackwardArgs& args = plan_.main.args;
    const auto& full = gradients_.full;
    Slots stage(kernel);
    args.sum.slot = stage.take(v_.sum, Present(v_.dx, dresidual_, *full[0], *full[1], *full[2], *full[3]));
    args.dy.slot = stage.take(v_.dy);
    args.dsum.slot = stage.take(v_.dsum);
    if (fused_) args.x.slot = stage.take(x_);
    args.stage_bytes = stage.bytes();
    const int parked_bytes = slot_bytes(kernel.lanes * kernel.thread_cols, sizeof(float), kernel.access);
    const int parked_slots = 1 + static_cast<int>(std::ranges::count_if(
                                     parked(), [](const View* view) { return static_cast<bool>(*view); }));

    const int per_warp = block_.threads < kWarpSize ? kWarpSize / block_.threads : 1;
    int teams = backward_block_threads(kernel.access, kernel.thread_cols) / block_.threads;
    // Every team gets the same number of rows, as far as possible.
    const int64_t rounds = ceil_div<int64_t>(rows_per_block_, teams);
    teams = round_up(static_cast<int>(ceil_div(rows_per_block_, rounds)), per_warp);
    args.stages = static_cast<int>(std::min<int64_t>(kMaxStages, rounds));
    while (true) {
      const BlockLayout block(block_, cols_, teams, args.stages * args.stage_bytes + parked_slots * parked_bytes);
      args.layout = block.rows;
      shape = block.shape;
      if (shape.shared_bytes <= device_.shared_bytes || (args.stages == 1 && teams == per_warp)) break;
      if (args.stages > 2 || teams == per_warp) {
        --args.stages;
      } else {
        teams -= per_warp;
      }
    }
    shape.blocks = static_cast<unsigned>(std::min(args.items, most_clusters(block_.cluster)) * block_.cluster);

    int slot = args.weight_slot = args.stages * args.stage_bytes;
    if (!fused_) return;
    const std::array operands{&args.gate, &args.x_bias, &args.dx_bias, &args.dgate};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (*parked()[i]) operands[i]->slot = slot += parked_bytes;
    }
  }

  // Without a margin the hardware deals out the items, and can overlap small ones.
  [[nodiscard]] int64_t most_clusters(int cluster) const {
    return call_.sm_margin > 0 ? resident_clusters(sms_, cluster) : floor_div(INT32_MAX, cluster);
  }

  // Null if there is no such gradient.
  float* take_partials(Gradients::Parameter parameter) {
    if (!*gradients_.summed[parameter]) return nullptr;
    const int64_t values = most_partial_rows_ * plan_.main.args.partial_cols;
    return reinterpret_cast<float*>(workspace_.take(values * int64_t{sizeof(float)}));
  }

  void reserve_partials() {
    plan_.main.args.dweight_partials = take_partials(Gradients::weight);
    plan_.main.args.dbias_partials = take_partials(Gradients::bias);
    if (fused_) {
      plan_.main.args.dx_bias_partials = take_partials(Gradients::x_bias);
      plan_.main.args.dgate_partials = take_partials(Gradients::gate);
    }
  }

  void sum_rows_first() {
    plan_.main.args.row_sums = workspace_.take(row_count(walk_.shape()) * kRowSumsBytes);
    const Geometry& streamed = plan_.geometry;
    const Geometry geometry{kRowSumsThreadCols, std::min(2 * streamed.threads, kMaxTeamThreads), streamed.cluster};
    Launch<BackwardArgs>& launch = plan_.row_sums.emplace();
    launch.args = static_cast<const BackwardArgs&>(plan_.main.args);
    launch.kernel =
        choose_kernel(has_streaming_kernel<kRowSumsThreadCols>, plan_.main.kernel.access, v_.dy.dtype, geometry);
    Slots slots(launch.kernel);
    launch.args.sum.slot = slots.take(v_.sum, Present(v_.weight));
    launch.args.dy.slot = slots.take(v_.dy);
    const BlockLayout block(geometry, cols_, 1, slots.bytes());
    launch.args.layout = block.rows;
    launch.shape = block.shape;
    launch.shape.blocks =
        static_cast<unsigned>(std::min(row_count(walk_.shape()), most_clusters(geometry.cluster)) * geometry.cluster);
  }

  const Norm norm_;
  const NormBackward& call_;
  const BackwardViews& v_;
  const Device& device_;
  BackwardPlan& plan_;

  const View& x_ = v_.dgate ? v_.x : kAbsent;
  const View& x_bias_ = v_.dgate ? v_.x_bias : kAbsent;
  const bool dresidual_is_dx_ = dresidual_is_dx(call_, v_);
  const bool fused_ = norm_ == Norm::none || !dresidual_is_dx_ || v_.dx_bias || v_.dgate;
  const int sms_ = device_.sms - call_.sm_margin;
  const Gradients gradients_{v_};
  const WalkedRows walk_ =
      choose_walk(collapse(v_.dy.shape, v_.all()), gradients_, Present(v_.weight, column_gate(v_), x_bias_));
  const int64_t cols_ = v_.dy.shape[kColAxis];
  const int64_t rows_ = walk_.group_rows();

  Carver workspace_{call_.workspace.data};
  View dresidual_ = *gradients_.full_dresidual;  // What the main kernel writes.
  View dgate_spans_;
  Geometry block_;  // The main kernel's.
  int64_t tiles_ = 0;
  int64_t most_partial_rows_ = 0;
  int64_t rows_per_block_ = 0;
  int64_t partitions_ = 0;
};

}  // namespace

[[gnu::flatten]] BackwardPlan plan(Norm norm, const NormBackward& call, const BackwardViews& views,
                                   const Device& device, const std::optional<Geometry>& forced) {
  BackwardPlan plan;
  if (!views.dy.empty()) Planner(norm, call, views, device, plan).run(forced);
  return plan;
}

}  // namespace addnorm::detail
