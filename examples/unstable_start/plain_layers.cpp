// Five layers of h = fn(h W), or fn(layer_norm(h W)), under four ways to draw W.
#include <cmath>
#include <cstdio>

#include "lab.hpp"

namespace example {
namespace {

using namespace addnorm;

constexpr int kBatch = 32;
constexpr int kWidth = 100;
constexpr int kLayers = 5;

struct Scheme {
  const char* name;
  init::Distribution weights;
  double variance;  // From the scheme's formula, so that the prediction does not lean on the library.
};

struct Function {
  const char* name;
  Activation fn;
  double (*value)(double);
};

struct Moments {
  double mean = 0;
  double square = 0;

  [[nodiscard]] double stddev() const { return std::sqrt(square - mean * mean); }
};

// The variance recursion. h W is close to normal, with variance q = width * Var[W] * E[h^2], which a LayerNorm takes
// to 1. The next h is fn(sqrt(q) z) for a standard normal z.
std::vector<Moments> predict(const Scheme& scheme, const Function& function, bool normalized) {
  constexpr double kStep = 0.004;
  std::vector<Moments> layers(kLayers);
  double previous_square = 1;
  for (Moments& layer : layers) {
    const double q = normalized ? 1 : kWidth * scheme.variance * previous_square;
    for (int i = -2000; i < 2000; ++i) {
      const double z = (i + 0.5) * kStep;
      const double weight = std::exp(-z * z / 2) / std::sqrt(2 * M_PI) * kStep;
      const double h = function.value(std::sqrt(q) * z);
      layer = {layer.mean + weight * h, layer.square + weight * h * h};
    }
    previous_square = layer.square;
  }
  return layers;
}

// All of tanh's range. Otherwise the positive values, since the zeros would dwarf them, up to five times the RMS.
Histogram bins_for(Activation fn, const Moments& expected) {
  if (fn == Activation::tanh) return {.bins = 32, .low = -1, .high = 1};
  const auto high = static_cast<float>(5 * std::sqrt(expected.square));
  return {.bins = 32, .low = high * 1e-6F, .high = high};
}

Readings measure(const Scheme& scheme, Activation fn, bool normalized, const std::vector<Moments>& expected,
                 const Rng& rng) {
  // An FFN's saved pre-activation is a plain linear layer. Its second matrix is only there to be ignored.
  Lab lab(Side::device,
          {.max_rows = kBatch, .in_features = kWidth, .hidden_features = kWidth, .out_features = 1, .training = true});
  const Tensor ignored_weight = lab.matrix(1, kWidth, init::constant(0), rng);
  const Tensor ignored = lab.matrix(kBatch, 1);
  const Tensor z = lab.matrix(kBatch, kWidth);
  const Tensor h = lab.matrix(kBatch, kWidth, init::normal(0, 1), rng.fork("input"));

  for (int layer = 1; layer <= kLayers; ++layer) {
    const Tensor weight = lab.matrix(kWidth, kWidth, scheme.weights, rng.fork(layer));
    lab.ffn({.x = h, .weight1 = weight, .weight2 = ignored_weight, .y = ignored, .pre_activation = z});
    if (normalized) lab.layer_norm({.x = z, .y = z});
    lab.activation({.x = z, .y = h, .fn = fn});
    lab.probe("layer " + std::to_string(layer), Signal::activation,
              {.x = h,
               .saturation = fn == Activation::tanh ? 0.99F : INFINITY,
               .histogram = bins_for(fn, expected[layer - 1])});
  }
  return lab.readings();
}

Readings run(const Scheme& scheme, const Function& function, bool normalized, const Rng& rng,
             Conclusions& conclusions) {
  const std::vector<Moments> expected = predict(scheme, function, normalized);
  Readings readings = measure(scheme, function.fn, normalized, expected, rng);
  const bool bounded = function.fn == Activation::tanh;
  std::printf("\n%s%s, %s\n%s", normalized ? "LayerNorm + " : "", function.name, scheme.name,
              readings.diagnosis.table.c_str());
  std::printf("%-7s  %9s  %9s     histogram\n", "", "std", "predicted");

  // The recursion is for infinite width. At 100, each layer adds a random error, which is larger where neither tanh
  // nor a norm holds the size in check. These are about four times its scatter between seeds.
  const double error_per_layer = bounded || normalized ? 0.05 : 0.2;
  for (int i = 0; i < kLayers; ++i) {
    const double stddev = readings.layers[i].statistics.stddev;
    std::printf("%-7s  %9.3g  %9.3g  %2d |%s| %.3g\n", readings.layers[i].name.c_str(), stddev, expected[i].stddev(),
                bounded ? -1 : 0, readings.sparklines[i].c_str(), bins_for(function.fn, expected[i]).high);
    conclusions.claim(std::string("With ") + function.name + ", every std follows the variance recursion.",
                      near(stddev, expected[i].stddev(), error_per_layer * std::sqrt(i + 1)));
  }
  std::fputs(readings.diagnosis.verdict.c_str(), stdout);
  return readings;
}

}  // namespace

void plain_layers(const Rng& rng, Conclusions& conclusions) {
  const Scheme schemes[] = {{"Xavier uniform", init::xavier_uniform(kWidth, kWidth), 1.0 / kWidth},
                            {"Kaiming uniform", init::kaiming_uniform(kWidth), 2.0 / kWidth},
                            {"normal with std 10", init::normal(0, 10), 100},
                            {"normal with std 0.01", init::normal(0, 0.01), 1e-4}};
  const Function functions[] = {
      {"tanh", Activation::tanh, [](double x) { return std::tanh(x); }},
      {"ReLU", Activation::relu, [](double x) { return std::fmax(x, 0); }},
      {"GELU", Activation::gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }}};
  std::printf("%d layers of width %d, on a batch of %d standard normal rows\n", kLayers, kWidth, kBatch);

  for (const Function& function : functions) {
    std::vector<Readings> plain;
    for (const Scheme& scheme : schemes) plain.push_back(run(scheme, function, false, rng, conclusions));
    const auto first = [&](int scheme, Symptom symptom) {
      return plain[scheme].first(Signal::activation, symptom) + 1;
    };
    conclusions.claim("Xavier and Kaiming cross no threshold.",
                      plain[0].diagnosis.findings.empty() && plain[1].diagnosis.findings.empty());
    if (function.fn == Activation::tanh) {
      conclusions.claim("Std 10 saturates tanh in layer 1.", first(2, Symptom::saturates) == 1);
    } else {
      conclusions.claim("Std 10 makes ReLU and GELU explode in layer 2.", first(2, Symptom::explodes) == 2);
    }
    const int vanished = first(3, Symptom::vanishes);
    conclusions.claim("Std 0.01 makes the signal vanish in layer 3 or 4.", vanished == 3 || vanished == 4);

    for (const Scheme& scheme : schemes) {
      conclusions.claim("With a LayerNorm, no scheme crosses a threshold.",
                        run(scheme, function, true, rng, conclusions).diagnosis.findings.empty());
    }
  }
}

}  // namespace example
