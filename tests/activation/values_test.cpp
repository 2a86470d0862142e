// The functions themselves: the reference, the kernels' accuracy, and the ends of the range.
#include <algorithm>
#include <cmath>

#include "activation/harness.hpp"
#include "reference/activation_steps.hpp"

namespace addnorm::test::activations {
namespace {

using enum Activation;
using reference::activate;

TEST(ActivationReference, SlopesAreFiniteDifferences) {
  constexpr double kStep = 1e-5;
  for (const Activation fn : kFunctions) {
    for (int i = -80; i < 80; ++i) {
      const double x = (i + 0.5) / 10;
      const double difference = (activate(fn, x + kStep).value - activate(fn, x - kStep).value) / (2 * kStep);
      EXPECT_NEAR(activate(fn, x).slope, difference, 1e-8) << static_cast<int>(fn) << " at " << x;
    }
  }
}

// Every gradient, against central differences of sum(dy * y). The inputs are on a grid, so that the steps are exact.
TEST(ActivationReference, GradientsAreFiniteDifferences) {
  constexpr double kStep = 0x1p-7;
  for (const Activation fn : kFunctions) {
    const Problem problem({.fn = fn, .dtype = DType::f32, .shape = {2, 3}});
    const ActivationBackward& call = problem.call;
    fill(call.x, table({-2, -0.75, 0.5, 1.5, 0.75, -1}, 3));
    fill(call.bias, repeating({0.125, -0.25, 0.5}));
    fill(call.up, table({1, -0.5, 0.75, -1.5, 0.25, 2}, 3));
    fill(call.up_bias, repeating({0.5, 0.25, -0.125}));
    const Values dy = read(call.dy);
    const Outputs gradients = run_reference(problem, Pass::backward);
    for (const auto& [name, input] :
         {std::pair{"dx", call.x}, {"dup", call.up}, {"dbias", call.bias}, {"dup_bias", call.up_bias}}) {
      const Values start = read(input);
      for (std::size_t i = 0; i < start.size(); ++i) {
        double difference = 0;
        for (const double step : {kStep, -kStep}) {
          reference::write_element(input, i, start[i] + step);
          const Values y = run_reference(problem, Pass::forward).at("y");
          for (std::size_t k = 0; k < y.size(); ++k) difference += dy[k] * y[k] / (2 * step);
        }
        reference::write_element(input, i, start[i]);
        EXPECT_NEAR(gradients.at(name)[i], difference, 1e-4) << name << " of " << problem;
      }
    }
  }
}

// On the aligned kernel, on the general one, and in the reference.
TEST(ActivationValues, AreTheKnownOnes) {
  struct Known {
    Activation fn;
    double x, y, tolerance;
  };
  for (const auto& [fn, x, y, tolerance] : {Known{gelu, -3, -0.00404969, 1e-8},
                                            {gelu_tanh, -3, -0.00363739, 1e-8},
                                            {gelu, 10.5, 10.5, 0},
                                            {gelu_tanh, 10.5, 10.5, 0},
                                            {gelu, -13.24, 0, 1e-30},
                                            {gelu_tanh, -13.24, 0, 1e-30},
                                            {Activation::tanh, 1, 0.76159416, 3e-7},
                                            {sigmoid, 1, 0.73105858, 3e-7},
                                            {sigmoid, 0, 0.5, 0},
                                            {silu, -1, -0.26894142, 2e-7},
                                            {relu, -3, 0, 0},
                                            {relu, 3, 3, 0},
                                            {relu_squared, 3, 9, 0}}) {
    for (const int step : {1, 2}) {
      const Problem problem(
          {.fn = fn, .dtype = DType::f32, .shape = {4}, .layout = {.step = step}, .gated = false, .biased = false});
      fill(problem.call.x, uniform(x, 0));
      for (const auto runner : {run, run_reference}) {
        EXPECT_NEAR(runner(problem, Pass::forward).at("y")[3], y, tolerance) << problem;
      }
    }
  }
}

// The emulator's exponential and reciprocal are as wrong as the hardware's may be.
TEST(ActivationValues, AreRightOnEvery16BitInput) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    Values inputs(1 << 16);
    for (unsigned bits = 0; bits < inputs.size(); ++bits) inputs[bits] = reference::from_bits(dtype, bits);
    for (const Activation fn : kFunctions) expect_accurate(fn, dtype, inputs);
  }
}

TEST(ActivationValues, AreWithinTheirBoundInF32) {
  Random random(1);
  Values inputs{0, -0.0, reference::kInfinity, -reference::kInfinity, reference::kNaN, 0x1.fffffep127, -0x1.fffffep127};
  for (int i = 0; i < 10'000; ++i) {
    inputs.push_back(reference::round_to(DType::f32, random.noise() * (i % 4 == 0 ? 20 : 5)));
    inputs.push_back(reference::from_bits(DType::f32, random.between(0, UINT32_MAX)));
  }
  for (const Activation fn : kFunctions) expect_accurate(fn, DType::f32, inputs);
}

// Every combination of extremes for x, up and dy: a factor that overflows on its own may meet a small one, or 0.
TEST(ActivationValues, SurviveOverflowInAProduct) {
  const Values extremes{0, 0x1p-100, -1, 300, 0x1p70, -0x1p70, 0x1.fep127, -0x1.fep127};
  for (const Activation fn : kFunctions) {
    for (const bool rounds : {false, true}) {
      Problem problem({.fn = fn, .shape = {512}, .biased = false});
      problem.call.round_before_gate = rounds;
      int shift = 0;
      for (const Tensor& input : {problem.call.x, problem.call.up, problem.call.dy}) {
        fill(input, [&](const Cell& cell) { return extremes[cell.col >> shift & 7]; });
        shift += 3;
      }
      // These two have no tail for a large factor to magnify.
      if (fn == relu || fn == relu_squared) verify(problem);
      for (const auto& [name, values] : run(problem, Pass::backward)) {
        EXPECT_TRUE(std::ranges::none_of(values, [](double value) { return std::isnan(value); }))
            << name << " of " << problem;
      }
    }
  }
}

TEST(ActivationValues, RoundBeforeTheGateOnlyOnRequest) {
  // silu(1) = 0.731059 is 0.73046875 in bf16. Times 1.125, they lie on either side of a tie.
  Problem problem({.fn = silu, .shape = {1}, .biased = false});
  fill(problem.call.x, uniform(1, 0));
  fill(problem.call.up, uniform(1.125, 0));
  EXPECT_EQ(verify(problem).at("y"), Values{0.82421875});
  problem.call.round_before_gate = true;
  EXPECT_EQ(verify(problem).at("y"), Values{0.8203125});

  // 300^2 is beyond fp16, so it stays unrounded.
  Problem large({.fn = relu_squared, .dtype = DType::f16, .shape = {2}, .biased = false});
  large.call.round_before_gate = true;
  fill(large.call.x, uniform(300, 0));
  fill(large.call.up, repeating({0, 0.125}));
  EXPECT_EQ(verify(large).at("y"), (Values{0, 11248}));
  // So does a sum with the bias.
  Problem biased({.fn = relu, .dtype = DType::f16, .shape = {8}});
  biased.call.round_before_gate = true;
  biased.call.up_bias = {};
  fill(biased.call.x, uniform(40000, 0));
  fill(biased.call.bias, uniform(40000, 0));
  fill(biased.call.up, uniform(0.125, 0));
  fill(biased.call.dy, uniform(0.015625, 0));
  EXPECT_EQ(verify(biased).at("y"), Values(8, 10000));

  for (const DType dtype : kTypes) {
    Problem many({.fn = silu, .dtype = dtype, .shape = {40, 264}});
    many.call.round_before_gate = true;
    many.call.dup_bias = {};
    verify(many);
  }
}

TEST(ActivationValues, KeepANaNInItsPlace) {
  const Problem problem({.shape = {3, 21}});
  reference::write_element(problem.call.x, 30, reference::kNaN);
  for (const auto& [name, values] : run(problem, Pass::backward)) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      EXPECT_EQ(std::isnan(values[i]), i == (values.size() == 21 ? 9 : 30)) << name << ' ' << i;
    }
  }
}

}  // namespace
}  // namespace addnorm::test::activations
