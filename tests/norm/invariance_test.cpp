// A row's bits depend on its values, its width and the types, and on nothing else.
#include <cmath>
#include <utility>

#include "norm/harness.hpp"

namespace addnorm::test {
namespace {

constexpr std::int64_t kRows = 7;

// The outputs of both directions that have a value per row or per element.
Outputs row_outputs(const Forward& there, const Backward& back) {
  Outputs outputs = run(there);
  outputs["dx"] = run(back).at("dx");
  return outputs;
}

Outputs row_outputs(const Case& spec) { return row_outputs(forward(spec), backward(spec)); }

Outputs take_rows(Outputs outputs, std::int64_t total, std::int64_t first, std::int64_t count) {
  for (auto& [name, values] : outputs) {
    const std::int64_t cols = std::ssize(values) / total;
    values = Values(values.begin() + first * cols, values.begin() + (first + count) * cols);
  }
  return outputs;
}

// fp32 shows any change in the order of a sum; the fp32 statistics of the 16-bit cases do too.
std::vector<Case> cases() {
  std::vector<Case> all = row_kinds({.dtype = DType::f32}, kRows);
  for (const Case& spec : row_kinds({.norm = Norm::rms, .dtype = DType::f16, .statistics = false}, kRows)) {
    all.push_back(spec);
  }
  for (const int cols : {3, 128, 259, 1001, 1027, 1152, 1600, 4096}) all.push_back({.shape = {kRows, cols}});
  return all;
}

TEST(RowBits, IgnoreTheRowCountAndPosition) {
  for (Case spec : cases()) {
    const Outputs all = row_outputs(spec);
    for (const auto& [first, count] : {std::pair{0, 1}, {6, 1}, {1, 3}}) {
      spec.first_row = first;
      spec.shape[0] = count;
      EXPECT_TRUE(same_outputs(row_outputs(spec), take_rows(all, kRows, first, count))) << forward(spec);
    }
  }
}

TEST(RowBits, AreTheSameInDecodeAndInALargeBatch) {
  for (const int cols : {64, 1024}) {
    const std::int64_t rows = 300'000 / cols;
    const Outputs batch = row_outputs({.dtype = DType::f32, .shape = {rows, cols}});
    const Outputs last = row_outputs({.dtype = DType::f32, .shape = {1, cols}, .first_row = rows - 1});
    EXPECT_TRUE(same_outputs(last, take_rows(batch, rows, rows - 1, 1))) << cols;
  }
}

TEST(RowBits, IgnoreStridesAndAlignment) {
  const std::vector<Layout> layouts{{.shift = 1}, {.shift = 2, .pad = 5}, {.step = 2}, {.step = -1, .reversed = true}};
  for (Case spec : cases()) {
    const Outputs dense = row_outputs(spec);
    for (const Layout& layout : layouts) {
      spec.layout = layout;
      EXPECT_TRUE(same_outputs(row_outputs(spec), dense)) << forward(spec);
    }
  }
}

TEST(RowBits, IgnoreTheShiftOfAnyOneOperand) {
  const Case aligned{.shape = {4, 1024}};
  const Outputs expected = row_outputs(aligned);
  for (const auto operand : {&Case::x, &Case::residual, &Case::weight, &Case::bias, &Case::sum, &Case::y, &Case::dy,
                             &Case::dsum, &Case::dx, &Case::dweight, &Case::dbias}) {
    for (const std::int64_t shift : {1, 4, 7}) {
      Case spec = aligned;
      (spec.*operand).layout = {.shift = shift};
      EXPECT_TRUE(same_outputs(row_outputs(spec), expected)) << forward(spec) << '\n' << backward(spec);
    }
  }
}

TEST(RowBits, OfHeadsInAWiderMatrixAreThoseOfADenseCopy) {
  Case spec{.shape = {32, 16, 128}};
  const Outputs dense = row_outputs(spec);
  spec.x.layout = spec.y.layout = spec.dy.layout = spec.dx.layout = {.strides = {{4096, 128, 1}}};
  EXPECT_TRUE(same_outputs(row_outputs(spec), dense));
}

TEST(RowBits, AreTheSameInPlace) {
  for (const Case& spec : cases()) {
    Forward there = forward(spec);
    Backward back = backward(spec);
    const Outputs apart = row_outputs(there, back);
    there.call.y = there.call.x;
    there.call.sum = there.call.residual;
    back.call.dx = back.call.dsum;
    EXPECT_TRUE(same_outputs(row_outputs(there, back), apart)) << there;
  }
}

TEST(RowBits, OfDxIgnoreTheOtherGradientsAndTheMargin) {
  for (Case spec : cases()) {
    const Values expected = run(backward(spec)).at("dx");
    spec.dweight = spec.dbias = absent();
    EXPECT_TRUE(same_bits(run(backward(spec)).at("dx"), expected)) << backward(spec);
    spec.dresidual = {};
    spec.dbias = {.shape = spec.shape};
    spec.sm_margin = margin_leaving(1);
    EXPECT_TRUE(same_bits(run(backward(spec)).at("dx"), expected)) << backward(spec);
  }
}

// `value` replaces some of row 3 of an input.
Pattern spoiled(double value, std::int64_t first_col, std::int64_t last_col) {
  return [=](const Cell& cell) {
    return cell.row == 3 && cell.col >= first_col && cell.col <= last_col ? value : varied_rows(cell);
  };
}

Outputs expect_other_rows_unchanged(const Case& spec, const Outputs& clean) {
  const Outputs outputs = row_outputs(spec);
  for (const std::int64_t first : {0, 4}) {
    EXPECT_TRUE(same_outputs(take_rows(outputs, kRows, first, 3), take_rows(clean, kRows, first, 3))) << forward(spec);
  }
  return take_rows(outputs, kRows, 3, 1);
}

TEST(RowBits, IgnoreANeighbourThatNeedsSpecialCare) {
  for (Case spec : cases()) {
    const Outputs clean = row_outputs(spec);
    for (const double value : {1000.0, reference::max_finite(spec.dtype) / 2}) {
      spec.x.values = spoiled(value, 0, spec.shape[1]);
      expect_other_rows_unchanged(spec, clean);
    }
  }
}

TEST(RowBits, IgnoreANeighboursNanOrInfinity) {
  for (const Case& clean_spec : cases()) {
    const Outputs clean = row_outputs(clean_spec);
    for (const auto& [value, col] : {std::pair{reference::kNaN, clean_spec.shape[1] - 1}, {-reference::kInfinity, 0}}) {
      Case spec = clean_spec;
      spec.x.values = spoiled(value, col, col);
      Outputs row = expect_other_rows_unchanged(spec, clean);
      EXPECT_TRUE(std::isnan(row.at("y")[col])) << forward(spec);
      EXPECT_TRUE(std::isnan(row.at("dx")[col])) << backward(spec);
      spec.dy.values = std::exchange(spec.x.values, {});
      row = expect_other_rows_unchanged(spec, clean);
      EXPECT_FALSE(std::isfinite(row.at("dx")[col])) << backward(spec);
    }
  }
}

TEST(Fusion, EqualsAddThenNorm) {
  for (Case spec : cases()) {
    const Outputs fused = verify(forward(spec));
    spec.sum = absent();
    EXPECT_TRUE(same_outputs(run(forward(spec)), fused)) << forward(spec);
    spec.x.values = table(fused.at("sum"), spec.shape[1]);
    spec.residual = absent();
    EXPECT_TRUE(same_outputs(run(forward(spec)), fused)) << forward(spec);
  }
}

TEST(Fusion, ASumThatOverflowsIsInfinite) {
  for (const DType dtype : kDTypes) {
    const Operand large{.values = spoiled(reference::max_finite(dtype), 5, 5)};
    const Forward problem = forward({.dtype = dtype, .shape = {kRows, 40}, .x = large, .residual = large});
    for (const Outputs& outputs : {run(problem), run_reference(problem)}) {
      const Outputs row = take_rows(outputs, kRows, 3, 1);
      EXPECT_EQ(row.at("sum")[5], reference::kInfinity) << dtype;
      for (const double y : row.at("y")) EXPECT_TRUE(std::isnan(y)) << dtype;
    }
  }
}

TEST(Gradients, OfABroadcastDyAreThoseOfItsDenseCopy) {
  for (const Dims& strides : {Dims{0, 0}, Dims{0, 1}}) {
    for (Case spec : row_kinds({.dy = {.layout = {{.strides = strides}}}}, kRows)) {
      const Backward broadcast = backward(spec);
      spec.dy = {.values = table(read(broadcast.call.dy), spec.shape[1])};
      EXPECT_TRUE(same_outputs(verify(broadcast), run(backward(spec)))) << broadcast;
    }
  }
}

TEST(Gradients, RepeatBitForBitInAUsedWorkspace) {
  for (const Case& spec : row_kinds({.dtype = DType::f32}, 100)) {
    const Backward problem = backward(spec);
    const OnDevice gpu(problem);
    ASSERT_TRUE(succeeded(gpu.launch()));
    const Outputs first = gpu.outputs();
    gpu.upload();
    ASSERT_TRUE(succeeded(gpu.launch()));
    EXPECT_TRUE(same_outputs(gpu.outputs(), first)) << problem;
  }
}

}  // namespace
}  // namespace addnorm::test
