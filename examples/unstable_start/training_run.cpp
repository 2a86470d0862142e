// Trains a deep pre-norm stack to rotate its input's features by one place, on the GPU and on the CPU reference.
// Every step has a fresh batch, so the loss cannot fall by memorising.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "residual_stack.hpp"

namespace example {
namespace {

using namespace addnorm;

constexpr int kWidth = 16;
constexpr FfnConfig kConfig{
    .max_rows = 32, .in_features = kWidth, .hidden_features = 32, .fn = Activation::gelu, .training = true};
constexpr int kDepth = 24;
constexpr int kSteps = 60;
constexpr float kLearningRate = 0.5F;

// Returns the mean squared error, and leaves its gradient in `y`.
double loss_and_gradient(const std::vector<float>& x, std::vector<float>& y) {
  const auto count = static_cast<float>(y.size());
  double loss = 0;
  for (std::size_t i = 0; i < y.size(); ++i) {
    const float error = y[i] - x[i - i % kWidth + (i + 1) % kWidth];
    loss += error * error / count;
    y[i] = 2 * error / count;
  }
  return loss;
}

void descend(const Lab& lab, const Parameter& parameter) {
  std::vector<float> values = lab.read(parameter.value);
  const std::vector<float> gradient = lab.read(parameter.gradient);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] -= kLearningRate * gradient[i];
  lab.write(parameter.value, values);
}

// The loss at each step.
std::vector<double> train(Side side, const Rng& rng) {
  Lab lab(side, kConfig);
  const Recipe recipe = [](init::Role role, init::Fans) { return init::gpt2(role, kDepth, 1 / std::sqrt(kWidth)); };
  ResidualStack stack(lab, Placement::pre_norm, kDepth, recipe, rng.fork("parameters"), false);
  const Tensor gradient = lab.matrix(kConfig.max_rows, kWidth);
  std::vector<double> losses;
  for (Rng batch = rng.fork("batch"); batch.offset < kSteps; ++batch.offset) {
    lab.fill(stack.input(), init::normal(0, 1), batch);
    lab.layer_norm({.x = stack.input(), .y = stack.input()});  // The output is normalised, so the target must be too.
    std::vector<float> y = lab.read(stack.forward());
    losses.push_back(loss_and_gradient(lab.read(stack.input()), y));
    lab.write(gradient, y);
    stack.backward(gradient);
    for (const Parameter& parameter : stack.parameters()) descend(lab, parameter);
  }
  return losses;
}

}  // namespace

void training_run(const Rng& rng, Conclusions& conclusions) {
  std::printf("%d pre-norm blocks of width %d, batches of %d, SGD at rate %g\n\n", kDepth, kWidth,
              int{kConfig.max_rows}, kLearningRate);
  const std::vector<double> losses = train(Side::device, rng);
  const std::vector<double> expected = train(Side::host, rng);

  std::puts("step      loss  reference  difference");
  for (int step = 1; step <= kSteps; ++step) {
    const double loss = losses[step - 1];
    conclusions.claim("At every step the loss is within 0.01% of the reference's.",
                      near(loss, expected[step - 1], 1e-4));
    if (step > 1 && step % 5 != 0) continue;
    const std::string bar(static_cast<std::size_t>(std::fmin(20 * loss, 60)), '#');
    std::printf("%4d  %8.6f  %9.6f  %10.1e  %s\n", step, loss, expected[step - 1], loss - expected[step - 1],
                bar.c_str());
  }
  conclusions.claim("The loss starts above 1, which an output of zeros would score, and ends below 0.25.",
                    losses.front() > 1 && losses.back() < 0.25);
}

}  // namespace example
