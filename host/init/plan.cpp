#include "init/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "common/arithmetic.hpp"
#include "common/row_layout.hpp"
#include "common/rows.hpp"

namespace addnorm::detail {
namespace {

// All are reasoned, not measured. A thread's set-up costs about as much as one pack, so it takes several, but only
// once every SM has enough threads to hide the latency of Philox's rounds. Packs that are shifted take shared memory.
constexpr std::int64_t kMaxShiftedPacks = 8;
constexpr std::int64_t kMaxDirectPacks = 32;
constexpr std::int64_t kThreadsPerSm = 512;

// Rows that follow each other both in memory and in the whole tensor become one, so a dense tensor of any width is a
// single row. Returns the stride of the new columns.
std::int64_t join_rows(Shape& shape, const View& tensor, const View& indices) {
  std::int64_t& cols = shape[kColAxis];
  std::int64_t stride = cols > 1 ? tensor.strides[kColAxis] : tensor.element_bytes;
  for (int axis = kColAxis - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (indices.strides[axis] != cols || (cols > 1 && tensor.strides[axis] != cols * stride)) break;
    if (cols == 1) stride = tensor.strides[axis];
    cols *= shape[axis];
    shape[axis] = 1;
  }
  return stride;
}

// The furthest into a Philox group that any row may start.
std::int64_t latest_phase(const RngArgs& rng) {
  const auto keeps_phase = [](const Stride& stride) { return stride.bytes() % kDrawsPerGroup == 0; };
  return std::ranges::all_of(rng.strides, keeps_phase) ? rng.first_group % kDrawsPerGroup : kDrawsPerGroup - 1;
}

// Whether every pack of every row is a chunk of memory.
bool is_whole_chunks(const FillArgs& a, std::int64_t element_bytes) {
  std::int64_t bytes = reinterpret_cast<std::intptr_t>(a.data) | a.cols * element_bytes;
  for (const Stride& stride : a.strides) bytes |= stride.bytes();
  return a.col_stride == element_bytes && bytes % kChunkBytes == 0 && latest_phase(a.rng) == 0;
}

// A row as `pieces` pieces, each of which a team of `lanes` threads covers in `turns` packs a thread.
struct Split {
  std::int64_t lanes;
  std::int64_t pieces;
  std::int64_t turns;

  [[nodiscard]] std::int64_t cost() const { return lanes * pieces * (turns + 1); }
};

Split split(std::int64_t packs, std::int64_t lanes, std::int64_t most_turns) {
  const std::int64_t pieces = ceil_div(packs, lanes * most_turns);
  return {lanes, pieces, ceil_div(packs, lanes * pieces)};
}

// A wider team has fewer ragged ends, so a narrower one must save a sixteenth of the work (reasoned, not measured).
Split best_split(std::int64_t packs, std::int64_t most_turns) {
  Split best = split(packs, kWarpSize, most_turns);
  for (std::int64_t lanes = kWarpSize / 2; lanes >= std::min<std::int64_t>(packs, kFewestLanes); lanes /= 2) {
    const Split narrower = split(packs, lanes, most_turns);
    if (16 * narrower.cost() <= 15 * best.cost()) best = narrower;
  }
  return best;
}

}  // namespace

FillPlan plan_fill(const Rng& rng, const FillViews& views, int sms) {
  const View& tensor = views.tensor;
  Shape shape = tensor.shape;
  const std::int64_t col_stride = join_rows(shape, tensor, views.rng.groups);
  const RowSpace rows(collapse(shape, std::array{&tensor, &views.rng.groups}));
  FillArgs a{.data = tensor.data, .rows = rows.axes(), .cols = shape[kColAxis], .col_stride = col_stride};
  rows.bind(a.strides, tensor);
  bind(a.rng, rng, views.rng, rows);

  // In a transposed tensor, neighbours in memory are in neighbouring rows: each thread is then a team.
  a.across_rows = a.rows.count > 1 && std::abs(a.strides[0].bytes()) < std::abs(col_stride);
  const std::int64_t pack_cols = kChunkBytes / tensor.element_bytes;
  const std::int64_t packs = ceil_div(a.cols + latest_phase(a.rng), pack_cols);
  const bool direct = is_whole_chunks(a, tensor.element_bytes);
  // Whole rounds of the GPU's threads, so that the SMs finish together.
  const std::int64_t share = ceil_div(a.rows.count * packs, sms * kThreadsPerSm);
  const std::int64_t thread_packs = ceil_div(share, ceil_div(share, direct ? kMaxDirectPacks : kMaxShiftedPacks));
  const auto [lanes, pieces, turns] = a.across_rows ? split(packs, 1, thread_packs) : best_split(packs, thread_packs);
  const std::int64_t piece_packs = lanes * turns;
  a.lanes_log2 = std::countr_zero(static_cast<std::uint64_t>(lanes));
  a.teams = a.rows.count * pieces;
  a.neighbours = make_divisor(a.across_rows ? a.rows.count : pieces);
  a.piece_cols = static_cast<int>(piece_packs * pack_cols);
  a.slot_bytes = direct ? 0 : static_cast<int>((piece_packs + 1) * kChunkBytes);  // A shifted load reads past its pack.
  return {.shape = {.blocks = static_cast<unsigned>(ceil_div<std::int64_t>(a.teams * lanes, kFillThreads)),
                    .threads_x = kFillThreads,
                    .shared_bytes = (kFillThreads >> a.lanes_log2) * a.slot_bytes},
          .args = a};
}

}  // namespace addnorm::detail
