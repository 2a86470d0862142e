// sum = residual_scale * residual + gate * dropout(x + x_bias), with either norm and with none.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "addnorm/residual.hpp"
#include "norm/harness.hpp"

namespace addnorm::test {
namespace {

Case whole_fusion(Case spec) {
  spec.x_bias.present = spec.gate.present = spec.dresidual.present = true;
  spec.residual_scale = 1.25F;
  spec.dropout = 0.1F;
  spec.rng = {.seed = 42, .offset = 7};
  return spec;
}

Values mask_of(const Dims& shape, float dropout, const Rng& rng) {
  Arena arena;
  const Tensor mask = arena.add(DType::bf16, shape);
  const std::vector<DeviceBuffer> buffers(arena.buffers().begin(), arena.buffers().end());
  EXPECT_TRUE(succeeded(dropout_mask(arena.view_in(buffers, mask), dropout, rng)));
  const std::vector<Bytes> memory{buffers[0].download()};
  Values actual = read(arena.view_in(memory, mask));
  EXPECT_TRUE(succeeded(reference::dropout_mask(mask, dropout, rng)));
  EXPECT_TRUE(same_bits(actual, read(mask)));
  return actual;
}

double average(const Values& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// A sum of ones and nothing else, so that it shows the mask.
Case ones(const Dims& shape, float dropout, const Rng& rng) {
  return {.norm = Norm::none,
          .dtype = DType::f32,
          .shape = shape,
          .x = {.values = repeating({1})},
          .residual = absent(),
          .dy = {.values = repeating({1})},
          .dropout = dropout,
          .rng = rng};
}

TEST(Branch, EveryKernel) {
  for (const DType dtype : kDTypes) {
    for (const Geometry& geometry : {Geometry{32, 8, 1}, {32, 16, 1}, {24, 32, 1}, {32, 64, 1}}) {
      for (const int spare_cols : {16, 13}) {
        verify(whole_fusion({.norm = kNorms[geometry.threads / 16 % 2],
                             .dtype = dtype,
                             .shape = {7, geometry.tile_cols() - spare_cols},
                             .geometry = geometry}));
      }
    }
  }
  for (const Case& kind : row_kinds(whole_fusion({}), 9)) {
    for (const Case& variant : variants(kind)) verify(variant);
  }
}

// These widths get wide threads: the odd ones both ways, the others at least in forward.
TEST(Branch, WideThreads) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const int cols : {131, 259, 515, 1027, 2051, 136, 320, 400, 640, 800, 1032, 1600, 2560}) {
      for (const Case& variant : variants(whole_fusion({.dtype = dtype, .shape = {5, cols}}))) verify(variant);
    }
  }
}

TEST(Branch, EachTermAlone) {
  for (const Norm norm : {Norm::layer, Norm::rms, Norm::none}) {
    const Case plain{.norm = norm, .shape = {5, 520}, .dresidual = {}};
    std::vector<Case> cases(5, plain);
    cases[0].x_bias = {};
    cases[1].gate = {};
    cases[2].residual_scale = 0.5F;
    cases[3].dropout = 0.3F;
    for (Case& spec : cases) {
      verify(spec);
      spec.residual = spec.sum = spec.dresidual = absent();
      verify(spec);
    }
  }
}

TEST(Branch, EveryKindOfGate) {
  for (const Norm norm : {Norm::layer, Norm::none}) {
    for (const int cols : {40, 1544}) {
      for (const Dims& gate :
           {Dims{}, Dims{cols}, Dims{2, 17, 1}, Dims{2, 1, 1}, Dims{2, 1, cols}, Dims{2, 17, cols}}) {
        Case spec =
            whole_fusion({.norm = norm, .shape = {2, 17, cols}, .accumulate = cols == 40, .gate = {.shape = gate}});
        spec.dgate.dtype = spec.dx_bias.dtype = DType::f32;
        verify(spec);
      }
    }
  }
}

TEST(Branch, ABroadcastSkipGetsTheUngatedGradient) {
  verify(whole_fusion({.shape = {3, 5, 72}, .residual = {.shape = {{5, 72}}}}));
  verify(Case{.shape = {3, 5, 72}, .residual = {.shape = {{5, 72}}}, .dresidual = {}, .x_bias = {}});
}

TEST(Branch, ManyRowsABlockAndTheWidestRows) {
  verify(whole_fusion({.shape = {90, 600}, .sm_margin = margin_leaving(1)}));
  verify(whole_fusion({.norm = Norm::rms, .shape = {3, 12288}}));
  verify(whole_fusion({.dtype = DType::f32, .shape = {2, 8192}}));
  verify(whole_fusion({.shape = {2, 50'001}, .gate = {.shape = {{2, 1}}}}));
  verify(whole_fusion({.norm = Norm::none, .shape = {3, 9001}, .gate = {.shape = {{3, 1}}}}));
  verify(whole_fusion({.norm = Norm::none, .shape = {50'000}}));
}

TEST(Branch, NoRowsGiveZeroGradients) { verify(whole_fusion({.shape = {0, 64}})); }

TEST(Branch, FusedEqualsAddThenNorm) {
  for (const int cols : {100, 768, 3001}) {
    const Case fused = whole_fusion({.shape = {4, cols}});
    Case add = fused;
    add.norm = Norm::none;
    const Values sum = run(forward(add)).at("y");
    EXPECT_TRUE(
        same_outputs(run(forward({.shape = fused.shape, .x = {.values = table(sum, cols)}, .residual = absent()})),
                     run(forward(fused))));
  }
}

// With one token, a gate per sample has a full-size gradient; with more, a summed one.
TEST(Branch, ARowsBitsIgnoreTheRowCount) {
  constexpr int kCols = 6144;
  const auto first_row = [](int tokens) {
    Values dx =
        run(backward({.dtype = DType::f32, .shape = {2, tokens, kCols}, .gate = {.shape = {{2, 1, kCols}}}})).at("dx");
    dx.resize(kCols);
    return dx;
  };
  EXPECT_TRUE(same_bits(first_row(1), first_row(2)));
}

TEST(Branch, AddsInOneLaunchAndFinishesEveryGradientInASecond) {
  const Backward problem = backward(whole_fusion({.shape = {40, 1024}}));
  const OnDevice gpu(problem);
  const Graph graph([&](Stream stream) { EXPECT_TRUE(succeeded(gpu.launch(stream))); });
  EXPECT_EQ(graph.node_count(), 2U);
  graph.replay();
  EXPECT_TRUE(same_outputs(gpu.outputs(), run(problem)));
}

TEST(Dropout, KeepsItsShareIndependentlyAndKeepsTheMean) {
  const Dims shape{64, 1001};
  const double count = 64 * 1001;
  for (const float p : {0.01F, 0.1F, 0.5F, 0.9F}) {
    const Values mask = mask_of(shape, p, {.seed = 5});
    const double sigma = std::sqrt(p * (1 - p) / count);
    EXPECT_NEAR(average(mask), 1 - p, 4 * sigma);
    EXPECT_NEAR(average(verify(forward(ones(shape, p, {.seed = 5}))).at("y")), 1, 4 * sigma / (1 - p));

    const auto expect_unrelated = [&](const Values& other, std::size_t lag) {
      Values products(mask.size() - lag);
      for (std::size_t i = 0; i < products.size(); ++i) products[i] = (mask[i + lag] - 1 + p) * (other[i] - 1 + p);
      EXPECT_NEAR(average(products), 0, 4 * p * (1 - p) / std::sqrt(count)) << "p " << p << ", lag " << lag;
    };
    for (const std::size_t lag : {1, 2, 8, 1001}) expect_unrelated(mask, lag);
    for (const Rng& rng : {Rng{.seed = 6}, Rng{.seed = 5, .offset = 1}, Rng{.seed = 5}.fork(1)}) {
      expect_unrelated(mask_of(shape, p, rng), 0);
    }
  }
}

TEST(Dropout, ZeroIsThePlainCallAndOneDropsEverything) {
  const Case plain{.shape = {3, 512}};
  Case spec = plain;
  spec.rng.seed = 9;
  EXPECT_TRUE(same_outputs(run(forward(spec)), run(forward(plain))));
  EXPECT_EQ(average(mask_of(plain.shape, 0, {})), 1);

  spec.dropout = 1;
  spec.dresidual = {};
  const Forward problem = forward(spec);
  EXPECT_EQ(verify(problem).at("sum"), read(problem.call.residual));
  EXPECT_EQ(verify(backward(spec)).at("dx"), Values(3 * 512, 0));
  EXPECT_EQ(average(mask_of(plain.shape, 1, {})), 0);
  verify(ones({3, 512}, std::nextafter(1.0F, 0.0F), {}));
  verify(ones({3, 512}, 1e-9F, {}));
}

TEST(Dropout, TheMaskIgnoresTypeLayoutAndDirection) {
  const Dims shape{3, 4, 523};
  const Values mask = mask_of(shape, 0.5F, {.seed = 3});
  const auto halved = [](Values values) {
    for (double& value : values) value /= 2;
    return values;
  };
  for (const DType dtype : kDTypes) {
    for (const Layout& layout : {Layout{}, Layout{.shift = 1, .pad = 3}, Layout{.step = 2, .reversed = true}}) {
      Case spec = ones(shape, 0.5F, {.seed = 3});
      spec.dtype = dtype;
      spec.layout = layout;
      EXPECT_EQ(halved(run(forward(spec)).at("y")), mask);
      EXPECT_EQ(halved(run(backward(spec)).at("dx")), mask);
    }
  }
}

TEST(Dropout, ShardsAgreeWithTheWholeTensor) {
  const Dims whole{4, 6, 600};
  const Rng rng{.seed = 11, .offset = 2};
  const Values mask = mask_of(whole, 0.5F, rng);
  const std::vector<std::pair<Dims, Dims>> shards{
      {{2, 6, 600}, {2, 0, 0}}, {{4, 3, 600}, {0, 3, 0}}, {{4, 6, 296}, {0, 0, 304}}, {{1, 2, 297}, {3, 1, 301}}};
  for (const auto& [shape, origin] : shards) {
    Values expected;
    for (std::int64_t row = 0; row < shape[0] * shape[1]; ++row) {
      const auto first =
          mask.begin() + ((origin[0] + row / shape[1]) * 6 + origin[1] + row % shape[1]) * 600 + origin[2];
      expected.insert(expected.end(), first, first + shape[2]);
    }
    EXPECT_EQ(mask_of(shape, 0.5F, rng.shard(whole, origin)), expected);
    verify(Case{.shape = shape, .dropout = 0.5F, .rng = rng.shard(whole, origin)});
  }
  // Far enough into a tensor that the counter needs its high word.
  verify(Case{.shape = {2, 3, 512}, .dropout = 0.5F, .rng = rng.shard({4, 1LL << 34, 512}, {1, 1LL << 33, 0})});
}

TEST(Dropout, AGraphFollowsTheOffsetOnTheDevice) {
  const Case spec = ones({4, 256}, 0.5F, {.seed = 1});
  const Forward there = forward(spec);
  const Backward back = backward(spec);
  OnDevice forward_gpu(there);
  OnDevice backward_gpu(back);
  const DeviceBuffer offset(sizeof(std::uint64_t));
  forward_gpu.call().rng.device_offset = backward_gpu.call().rng.device_offset =
      reinterpret_cast<std::uint64_t*>(offset.data());
  const Graph graph([&](Stream stream) {
    EXPECT_TRUE(succeeded(forward_gpu.launch(stream)));
    EXPECT_TRUE(succeeded(backward_gpu.launch(stream)));
  });
  for (std::uint64_t step = 0; step < 3; ++step) {
    require(cudaMemcpy(offset.data(), &step, sizeof step, cudaMemcpyHostToDevice));
    graph.replay();
    const Values expected = run_reference(forward(ones(spec.shape, 0.5F, {.seed = 1, .offset = step}))).at("y");
    EXPECT_EQ(forward_gpu.outputs().at("y"), expected);
    EXPECT_EQ(backward_gpu.outputs().at("dx"), expected);
  }
}

TEST(Dropout, DoesNotHideANaN) {
  Case spec = ones({1, 64}, 0.5F, {});
  spec.x.values = repeating({reference::kNaN});
  EXPECT_TRUE(std::ranges::all_of(run(forward(spec)).at("y"), [](double value) { return std::isnan(value); }));
}

TEST(Branch, RefusesBadArguments) {
  const auto expect_refused = [](const auto& problem, const auto& spoil, const std::vector<std::string>& words) {
    OnDevice gpu(problem);
    spoil(gpu.call());
    EXPECT_TRUE(failed(gpu.launch(), StatusCode::invalid_argument, words));
    EXPECT_TRUE(gpu.untouched());
    EXPECT_TRUE(failed(launch_reference(problem.norm, gpu.call()), StatusCode::invalid_argument, words));
  };
  for (const Norm norm : {Norm::rms, Norm::none}) {
    const Case spec = whole_fusion({.norm = norm, .shape = {4, 16}});
    const Forward there = forward(spec);
    const Backward back = backward(spec);
    const auto expect_both_refuse = [&](const auto& spoil, const std::vector<std::string>& words) {
      expect_refused(there, spoil, words);
      expect_refused(back, spoil, words);
    };
    for (const float p : {-0.1F, 1.5F, std::numeric_limits<float>::quiet_NaN()}) {
      expect_both_refuse([&](auto& call) { call.dropout = p; }, {"dropout"});
    }
    expect_both_refuse([](auto& call) { call.residual_scale = INFINITY; }, {"residual_scale", "inf"});
    expect_both_refuse([](auto& call) { call.gate.shape = {8}; }, {"gate", "[8]", "[4, 16]"});
    expect_both_refuse([](auto& call) { call.x_bias.data = nullptr; }, {"x_bias", "null"});
    expect_both_refuse([](auto& call) { call.rng = call.rng.shard({4, 16}, {1, 0}); }, {"rng.origin"});
    expect_refused(back, [](auto& call) { call.x = {}; }, {"x", "dgate"});
    expect_refused(back, [](auto& call) { call.dgate.shape = {1}; }, {"dgate", "gate"});
    expect_refused(back, [](auto& call) { call.dx_bias = call.dgate; }, {"dx_bias", "dgate"});
    expect_refused(there, [](auto& call) { call.x.shape = {1LL << 36, 1}; }, {"x", "2^35"});
    expect_refused(there, [](auto& call) { call.y = {}; }, {norm == Norm::none ? "sum" : "y", "required"});
  }
}

}  // namespace
}  // namespace addnorm::test
