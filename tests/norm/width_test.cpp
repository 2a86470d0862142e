// Widths and row counts, on the plans that the library chooses.
#include "norm/harness.hpp"

namespace addnorm::test {
namespace {

TEST(Widths, EveryOneUpToSeventy) {
  for (int cols = 1; cols <= 70; ++cols) {
    for (const DType dtype : kDTypes) {
      for (const Norm norm : kNorms)
        verify({.norm = norm, .dtype = dtype, .shape = {5, cols}, .guarded = cols % 3 != 0});
    }
  }
}

TEST(Widths, Awkward) {
  for (const int cols : {111, 769, 1280, 5125, 16384}) {
    for (const DType dtype : kDTypes) {
      for (const Norm norm : kNorms) verify({.norm = norm, .dtype = dtype, .shape = {3, cols}});
    }
  }
}

TEST(Widths, AwkwardAndWide) {
  for (const int cols : {65537, 131072}) {
    verify({.norm = Norm::layer, .dtype = DType::bf16, .shape = {2, cols}});
    verify({.norm = Norm::rms, .dtype = DType::f32, .shape = {1, cols}, .statistics = false});
  }
}

TEST(RowCounts, AroundWarpsBlocksAndTheSmCount) {
  const int sms = device().sms;
  for (const int cols : {8, 33, 264}) {
    for (const int rows : {1, 2, 15, 16, 17, 31, 32, 33, 127, 128, 129, 511, 513, sms - 1, sms, sms + 1}) {
      verify({.shape = {rows, cols}});
    }
  }
}

// Enough rows for several warps to share a block, and the last block has a single one.
TEST(RowCounts, ShiftedRowsShareABlocksParametersUnlessTheyDiffer) {
  const int rows = 8 * device().sms + 1;
  for (const int cols : {301, 555}) {
    verify(forward({.shape = {rows, cols}}));
    verify(forward({.shape = {rows, cols}, .weight = absent(), .bias = {.dtype = DType::f32}}));
    verify(forward({.shape = {rows, cols}, .bias = {.shape = Dims{rows, cols}}}));
    verify(forward({.shape = {rows, cols}, .dropout = 0.1F}));
  }
}

TEST(RowCounts, MoreThanAGridsSecondAxisHolds) { verify({.shape = {66000, 3}}); }

// One lost element among millions would not show, so the last one outweighs all the others.
Operand ending_in_a_spike(std::int64_t cols) {
  return {.values = [=](const Cell& cell) { return cell.col == cols - 1 ? 4000 : varied_rows(cell); }};
}

TEST(HugeRows, OneMillionColumns) {
  constexpr std::int64_t kCols = 1 << 20;
  verify({.shape = {1, kCols}, .x = ending_in_a_spike(kCols)});
  verify(bare({.norm = Norm::rms, .dtype = DType::f32, .shape = {1, kCols + 1}}));
}

// Past 2^24, fp32 can no longer count the columns.
TEST(HugeRows, SixteenMillionColumnsAndMore) {
  constexpr std::int64_t kCols = (1 << 24) + 8;
  verify(bare({.shape = {1, kCols}, .x = ending_in_a_spike(kCols)}));
}

}  // namespace
}  // namespace addnorm::test
