#include "common/reduction.hpp"

#include <algorithm>
#include <bit>

#include "common/arithmetic.hpp"
#include "common/plan.hpp"
#include "common/rows.hpp"

namespace addnorm::detail {
namespace {

// Threads split an output's terms for as long as that fills more of the GPU, or leaves each a long chain of them.
// Reasoned, not measured: four lanes of fp32 packs read whole 128-byte lines.
int log2_outputs_per_block(std::int64_t outputs, std::int64_t terms, int sms) {
  const int terms_log2 = terms <= 1 ? 0 : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(terms - 1)));
  constexpr int kMost = std::countr_zero(unsigned{kReduceThreads});
  int log2 = std::clamp(kMost + 2 - terms_log2, 2, kMost);      // Each thread keeps more than two terms.
  while (log2 < kMost && (outputs >> log2) >= 8 * sms) ++log2;  // Four blocks for each SM are enough.
  while (log2 > 0 && 2 * outputs <= (1 << log2)) --log2;
  return log2;
}

}  // namespace

[[gnu::flatten]] void ReducePlan::add(const View& source, const Shape& full, const View& target, bool accumulate,
                                      int sms) {
  const auto extents = [&](bool summed) {
    const auto extent = [&](int axis) { return (target.strides[axis] == 0) == summed ? full[axis] : 1; };
    return Shape{extent(0), extent(1), extent(2), full[kColAxis]};
  };
  const Shape kept = extents(false);
  const Shape summed = extents(true);
  const RowSpace kept_rows(kept);
  const RowSpace summed_rows(summed);
  const std::int64_t cols = full[kColAxis];
  const std::int64_t packs = ceil_div<std::int64_t>(cols, kReducePackCols);
  const bool fold_cols = target.shape[kColAxis] < cols;
  const std::int64_t outputs = row_count(kept) * (fold_cols ? 1 : packs);
  const std::int64_t terms = source ? row_count(summed) * (fold_cols ? packs : 1) : 0;
  const int lanes_log2 = log2_outputs_per_block(outputs, terms, sms);

  shape.blocks += static_cast<unsigned>((outputs + (1 << lanes_log2) - 1) >> lanes_log2);
  shape.shared_bytes = kReduceThreads * kReducePackCols * sizeof(float);
  Reduction& reduction = args.reductions[count++];
  clear(&reduction, sizeof reduction);
  kept_rows.bind(reduction.source, source);
  kept_rows.bind(reduction.target, target);
  kept_rows.bind(reduction.kept);
  summed_rows.bind(reduction.summed);
  summed_rows.bind(reduction.summed_strides, source);
  reduction.packs = make_divisor(packs);
  reduction.outputs = outputs;
  reduction.terms = terms;
  reduction.cols = static_cast<int>(cols);
  reduction.lanes_log2 = lanes_log2;
  reduction.end_block = shape.blocks;
  reduction.fold_cols = fold_cols;
  reduction.accumulate = accumulate;
  reduction.aligned_source = has_aligned_rows(source, cols);
  reduction.aligned_target = has_aligned_rows(target, cols);
}

}  // namespace addnorm::detail
