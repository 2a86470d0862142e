// The activations' 8-bit output. Codes and scales must be exactly those of the plain call's y, quantised afterwards.
#include <cmath>

#include "activation/harness.hpp"
#include "support/codes.hpp"

namespace addnorm::test::activations {
namespace {

using detail::Access;

// Returns the scales.
Values verify_codes(const Problem& problem, const Codes& codes, bool beside_y = false) {
  SCOPED_TRACE(testing::Message() << problem << "\n  code type " << static_cast<int>(codes.dtype) << ", scaling "
                                  << static_cast<int>(codes.scaling));
  const Dims& shape = problem.call.x.shape;
  Arena arena;
  const Quantized quantized = codes.add_to(arena, shape);
  const std::vector<DeviceBuffer> buffers(arena.buffers().begin(), arena.buffers().end());
  const OnDevice gpu(problem);
  ActivationForward call = forward_of(gpu.call);
  call.quantized = view_in(arena, buffers, quantized);
  if (!beside_y) call.y = {};
  gpu.fence();
  EXPECT_TRUE(succeeded(activation(call)));

  const Values plain = run(problem, Pass::forward).at("y");
  EXPECT_TRUE(beside_y ? same_bits(gpu.outputs(Pass::forward).at("y"), plain) : gpu.untouched());
  Arena unfused;
  const Tensor y = unfused.add(problem.call.y.dtype, shape);
  fill(y, table(plain, reference::col_count(shape)));
  std::vector<Bytes> memory(buffers.size());
  std::ranges::transform(buffers, memory.begin(), &DeviceBuffer::download);
  EXPECT_TRUE(holds_codes_of(arena, memory, quantized, y));
  return read(view_in(arena, memory, quantized).scale);
}

TEST(QuantizedActivations, EveryFunctionTypeAndScaling) {
  Random random(0);
  for (const Activation fn : kFunctions) {
    for (const DType dtype : kTypes) {
      for (const Scaling scaling : kScalings) {
        Problem problem({.fn = fn,
                         .dtype = dtype,
                         .shape = {2, random.pick({144, 400})},
                         .gated = !random.one_in(3),
                         .biased = random.one_in(2)});
        problem.call.round_before_gate = random.one_in(2);
        verify_codes(problem, {.dtype = random.pick(kCodeTypes), .scaling = scaling, .with_amax = random.one_in(2)},
                     random.one_in(2));
      }
    }
  }
}

TEST(QuantizedActivations, AnyWidthStrideTypeAndAlignment) {
  Random random(1);
  const auto layout = [&] {
    if (random.one_in(2)) return Layout{};
    return Layout{.shift = random.between(0, 16),
                  .pad = random.pick({0, 1, 16}),
                  .step = random.pick({1, 1, 1, 2, -1}),
                  .reversed = random.one_in(6)};
  };
  for (int round = 0; round < 100; ++round) {
    const auto cols = static_cast<std::int64_t>(std::exp2(5.5 + 5.5 * random.noise()));
    const Dims shape{2, random.between(1, 3), random.one_in(3) ? (cols + 15) / 16 * 16 : cols};
    Problem problem({.fn = random.pick(kFunctions), .dtype = random.pick(kTypes), .shape = shape, .layout = layout()});
    ActivationBackward& call = problem.call;
    if (random.one_in(3)) call.bias = problem.input(random.pick(kTypes), {2, 1, shape[2]}, layout());
    if (random.one_in(3)) call.up_bias = {};
    if (random.one_in(4)) call.y = problem.arena.add(random.pick(kTypes), shape, layout());
    if (random.one_in(4)) call.y = random.one_in(2) ? call.x : call.up;
    if (random.one_in(3)) {
      const Halves packed = halves(problem.input(call.x.dtype, {2, shape[1], 2 * shape[2]}, layout()));
      call.x = packed.first;
      call.up = packed.second;
    }
    verify_codes(problem, {.dtype = random.pick(kCodeTypes), .scaling = random.pick(kScalings), .layout = layout()},
                 call.y.dtype != call.x.dtype || random.one_in(2));
  }
}

// A block, a cluster, and more than any cluster holds. In place, so a tile that was stored too soon would show.
TEST(QuantizedActivations, AWideRowsMaximumMayLieAnywhere) {
  for (const int cols : {11008, 28672, 28671, 270'000}) {
    Problem problem({.fn = Activation::relu_squared, .shape = {cols < 100'000 ? 3 : 1, cols}, .biased = false});
    fill(problem.call.up, uniform(1, 0));
    fill(problem.call.x, [&](const Cell& cell) {
      const auto col = static_cast<int>(cell.col);
      return col == (cols - 1) * (2 - static_cast<int>(cell.row)) / 2 ? 7 : 1 + col % 5;
    });
    problem.call.y = problem.call.x;
    for (const double scale : verify_codes(problem, {}, true)) EXPECT_EQ(scale, 49.0 / 448);
  }
}

// Widths that end within a group, a pack or neither, for each kernel and both thread maps.
TEST(QuantizedActivations, EveryKernelKeepsItsGroupsApart) {
  for (const DType dtype : kTypes) {
    for (const int cols : {208, 201, 1072, 1067}) {
      Problem problem({.fn = Activation::silu, .dtype = dtype, .shape = {3, cols}, .biased = false});
      fill(problem.call.up,
           [](const Cell& cell) { return static_cast<double>(1 + (cell.col / 8 * 37 + cell.row) % 101); });
      for (const Scaling scaling : kScalings) verify_codes(problem, {.scaling = scaling});
    }
  }
}

TEST(QuantizedActivations, GroupMajorScalesAndOptions) {
  const Problem problem({.fn = Activation::silu, .shape = {5, 384}, .biased = false});
  verify_codes(problem, {.scaling = Scaling::per_128, .group_major = true, .options = {.power_of_two = true}});
  EXPECT_EQ(verify_codes(problem, {.options = {.cap = 0.875F}}), Values(5, 0x1p-9));
  const Quantized none{{nullptr, DType::i8, {0, 40}}, {nullptr, DType::f32, {0}}};
  EXPECT_TRUE(succeeded(activation({.x = {nullptr, DType::f16, {0, 40}}, .quantized = none})));
}

// Not sigmoid(0) in an idle lane, nor a square that overflows before its gate, nor another row's NaN.
TEST(QuantizedActivations, OnlyTheRowsOwnValuesSetItsScale) {
  Problem faint({.fn = Activation::sigmoid, .shape = {2, 48}, .gated = false, .biased = false});
  fill(faint.call.x, uniform(-9, 1));
  EXPECT_LT(verify_codes(faint, {}).front(), 1e-6);

  Problem huge({.fn = Activation::relu_squared, .shape = {1, 48}, .biased = false});
  fill(huge.call.x, repeating({0x1p100}));
  fill(huge.call.up, repeating({0, 448 * 0x1p-100}));
  EXPECT_EQ(verify_codes(huge, {}).front(), 0x1p100);

  Problem spoiled({.shape = {2, 2048}});
  fill(spoiled.call.x, [](const Cell& cell) { return cell.row == 0 && cell.col == 2047 ? reference::kNaN : 1; });
  const Values scales = verify_codes(spoiled, {});
  EXPECT_TRUE(std::isnan(scales[0]) && scales[1] > 0);
}

TEST(QuantizedActivations, TheReferenceQuantisesItsOwnYAndRefusesAlike) {
  const Problem problem({.shape = {3, 70}});
  Arena arena;
  const Quantized quantized = Codes{.scaling = Scaling::per_32}.add_to(arena, {3, 70});
  std::vector<Bytes> memory = arena.buffers();
  ActivationForward call = forward_of(problem.call);
  ASSERT_TRUE(succeeded(reference::activation(call)));
  call.y = {};
  call.quantized = view_in(arena, memory, quantized);
  ASSERT_TRUE(succeeded(reference::activation(call)));
  EXPECT_TRUE(holds_codes_of(arena, memory, quantized, problem.call.y));

  const auto expect_refused = [&](const std::vector<std::string>& words) {
    EXPECT_TRUE(failed(activation(call), StatusCode::invalid_argument, words));
    EXPECT_TRUE(failed(reference::activation(call), StatusCode::invalid_argument, words));
  };
  call.quantized.codes.data = call.up.data;
  expect_refused({"quantized.codes", "overlaps", "up"});
  call.quantized.scaling = Scaling::per_64;
  expect_refused({"quantized.scale", "[3, 3]"});
}

TEST(QuantizedActivations, PlansFitTheDeviceAndReadOrdinaryRowsOnce) {
  for (const detail::Device& device : {kH100, kA10}) {
    for (const int cols : {16, 256, 272, 11008, 14336, 28672, 65536, 1 << 20}) {
      for (const DType dtype : {DType::bf16, DType::f32}) {
        const Tensor full{nullptr, dtype, {74900, cols}};
        ActivationForward call{.x = full, .up = full};
        call.quantized = {{nullptr, DType::e4m3, full.shape}, {nullptr, DType::f32, {74900}}};
        detail::ActivationViews views;
        ASSERT_TRUE(succeeded(describe(call, views)));
        const auto plan = detail::activations::plan_quantized(call, views, device);
        const bool fits = cols <= (device.has_clusters() ? 65536 : 14336);
        EXPECT_EQ(plan.kernel.access, dtype == DType::f32 ? Access::general : fits ? Access::aligned : Access::shifted);
        EXPECT_LE(plan.shape.shared_bytes, device.shared_bytes);
        EXPECT_TRUE(plan.args.team_tiles == 1 || cols > (device.has_clusters() ? 65536 : 11008)) << cols;
      }
    }
  }
}

}  // namespace
}  // namespace addnorm::test::activations
