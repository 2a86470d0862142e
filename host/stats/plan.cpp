#include "stats/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "common/arithmetic.hpp"
#include "common/rows.hpp"

namespace addnorm::detail::stats {
namespace {

constexpr std::int64_t kMaxBlockElements = std::int64_t{1} << 31;  // Well within a block's 32-bit counters.

std::int64_t element_count(const Shape& shape) { return row_count(shape) * shape[kColAxis]; }

// Statistics do not depend on the order of the elements. So this is `x` in the order of its memory, without the axes
// that only repeat, and with the longest rows that its strides allow: any dense tensor becomes one row.
View in_memory_order(const View& x) {
  View view = x;
  std::array<std::pair<std::int64_t, std::int64_t>, kMaxRank> axes;
  for (int axis = 0; axis < kMaxRank; ++axis) {
    if (x.strides[axis] < 0) view.data += x.strides[axis] * (x.shape[axis] - 1);
    axes[axis] = {std::abs(x.strides[axis]), x.shape[axis]};
  }
  std::ranges::sort(axes);
  view.shape = {1, 1, 1, 1};
  view.strides = {};
  int last = kMaxRank;
  for (const auto& [stride, extent] : axes) {
    if (stride == 0) continue;
    if (last == kMaxRank || stride != view.strides[last] * view.shape[last]) view.strides[--last] = stride;
    view.shape[last] *= extent;
  }
  return view;
}

// How many whole chunks every row has, wherever it starts.
std::int64_t chunks_per_row(const View& x) {
  if (x.strides[kColAxis] != x.element_bytes) return 0;
  const std::int64_t period = std::gcd(x.strides[0] | x.strides[1] | x.strides[2], kChunkBytes);
  const std::int64_t longest_head = (-reinterpret_cast<std::intptr_t>(x.data) & (period - 1)) + kChunkBytes - period;
  return std::max<std::int64_t>(0, x.shape[kColAxis] * x.element_bytes - longest_head) / kChunkBytes;
}

// `per_row` pieces in each row, `step` bytes apart from `start` bytes into it.
Sequence make_sequence(const View& x, std::int64_t per_row, std::int64_t start, std::int64_t step) {
  const auto fits = [](std::int64_t value) { return value >= 0 && value <= INT32_MAX; };
  Sequence sequence{.step = step};
  sequence.jumps.fill({make_divisor(std::max<std::int64_t>(per_row, 1)), 0});
  if (per_row == 0) return sequence;
  sequence.first = x.data + start;
  std::int64_t period = per_row;
  std::int64_t span = per_row * step;
  bool is_short = fits(step);
  for (int axis = kColAxis - 1; axis >= 0 && x.shape[axis] > 1; --axis) {
    sequence.jumps[sequence.rank++] = {make_divisor(period), x.strides[axis] - span};
    is_short = is_short && fits(x.strides[axis] - span);
    period *= x.shape[axis];
    span = x.shape[axis] * x.strides[axis];
  }
  // However many pieces one row has, they need no finding.
  if (!is_short || (sequence.rank > 0 && !fits(period))) sequence.rank = kLongIndex;
  return sequence;
}

Pieces cut(const View& x) {
  const std::int64_t rows = row_count(x.shape);
  const std::int64_t chunk_cols = kChunkBytes / x.element_bytes;
  const std::int64_t tile_size = kTileChunks * chunk_cols;
  const std::int64_t per_row = chunks_per_row(x);
  const std::int64_t leftovers_per_row = x.shape[kColAxis] - per_row * chunk_cols;
  const std::int64_t in_chunks = rows * per_row * chunk_cols;
  const std::int64_t leftovers = rows * leftovers_per_row;
  return {.chunks = make_sequence(x, per_row, kChunkBytes - 1, kChunkBytes),
          .leftovers = make_sequence(x, leftovers_per_row, 0, x.strides[kColAxis]),
          .skipped_bytes = per_row * kChunkBytes,
          .chunk_tiles = static_cast<std::uint32_t>(in_chunks / tile_size),
          .tiles = static_cast<std::uint32_t>(in_chunks / tile_size + leftovers / tile_size),
          .chunk_singles = static_cast<int>(in_chunks % tile_size),
          .singles = static_cast<unsigned>(in_chunks % tile_size + leftovers % tile_size)};
}

float round_down(double value) {
  const auto nearest = static_cast<float>(value);
  return nearest > value ? std::nextafter(nearest, -INFINITY) : nearest;
}

// Reasoned, not measured. With a copy per lane up to so many slots in the range, and half as many again, two blocks
// still fit an A100's SM. With the fewest, they fit an SM that has 100 KiB.
constexpr int kSlotsWithAllCopies = 256;
constexpr int kFewestSlots = 128;

// With each bin cut into `parts` slots.
Binning plan_slots(const Histogram& histogram, int parts) {
  const int inside = histogram.bins * parts;
  const int spare = std::max(inside / 2, kFewestSlots - parts - inside - 1);
  const int copies = kWarpSize / static_cast<int>(std::bit_ceil<unsigned>(ceil_div(inside, kSlotsWithAllCopies)));
  const double slot_width = (double{histogram.high} - histogram.low) / inside;
  const float scale = round_down(-double{kSlotStep} * inside / (double{histogram.high} - histogram.low));
  const double below_zero = histogram.low * (scale / double{kSlotStep});  // Exact.
  const bool zero_is_edge = below_zero == std::clamp<double>(std::floor(below_zero), 0, inside);
  return {.bins = histogram.bins,
          .slots = parts + inside + 1 + spare,
          .copies = copies,
          .bin_counters = parts * copies,
          .high = histogram.high,
          .reach = round_down(histogram.high + spare * slot_width),
          .edge = zero_is_edge ? 0 : histogram.low,
          .scale = scale,
          .origin = 1 - kSlotStep * static_cast<float>(parts + (zero_is_edge ? below_zero : 0))};
}

// An edge at 0 saves a subtraction for each element. Finer slots often give one: halves for an odd number of bins
// around 0, thirds for 64 bins from -3 to 3.
Binning plan_binning(const Histogram& histogram) {
  if (histogram.bins == 0) return {.high = INFINITY};
  const Binning whole = plan_slots(histogram, 1);
  for (const int parts : {2, 3, 5, 6}) {
    if (whole.edge == 0 || histogram.bins * parts > kSlotsWithAllCopies) break;
    if (const Binning finer = plan_slots(histogram, parts); finer.edge == 0) return finer;
  }
  return whole;
}

std::int64_t count_blocks(std::int64_t useful, std::int64_t elements, int sms) {
  return std::max(std::min<std::int64_t>(useful, kBlocksPerSm * sms), ceil_div(elements, kMaxBlockElements));
}

}  // namespace

Plan plan(const StatisticsCall& call, const View& x, int sms) {
  Pieces pieces{};
  std::int64_t elements = 0;
  if (!x.empty()) {
    const View distinct = in_memory_order(x);
    pieces = cut(distinct);
    elements = element_count(distinct.shape);
  }
  const std::int64_t useful = std::max(ceil_div<std::int64_t>(pieces.tiles, kThreads / kWarpSize),
                                       ceil_div<std::int64_t>(pieces.singles, kThreads));
  const auto blocks = static_cast<int>(count_blocks(useful, elements, sms));
  auto* summaries =
      reinterpret_cast<Summary*>(round_up(reinterpret_cast<std::uintptr_t>(call.workspace.data), alignof(Summary)));
  const Partials partials{summaries, reinterpret_cast<std::uint32_t*>(summaries + blocks), blocks};
  return {
      .summarize = {pieces, plan_binning(call.histogram), partials, std::abs(call.saturation)},  // -0 has a sign bit.
      .finish = {.partials = partials,
                 .result = call.result,
                 .counts = call.histogram.counts,
                 .bins = call.histogram.bins,
                 .elements = elements,
                 .repeats = elements == 0 ? 0 : element_count(x.shape) / elements}};
}

std::size_t workspace_bytes(int bins, int sms) {
  const std::size_t per_block = sizeof(Summary) + bins * sizeof(std::uint32_t);
  return count_blocks(INT64_MAX, kMaxElements, sms) * per_block + alignof(Summary) - 1;
}

}  // namespace addnorm::detail::stats
