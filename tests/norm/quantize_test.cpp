// The norms' 8-bit output. Codes and scales must be exactly those of the plain norm's y, quantised afterwards.
#include <cmath>

#include "norm/harness.hpp"
#include "reference/code.hpp"
#include "support/codes.hpp"

namespace addnorm::test {
namespace {

struct Result {
  Values codes;
  Values scale;
  double amax;
};

class QuantizedCall {
 public:
  QuantizedCall(const Case& spec, const Codes& codes)
      : problem(forward(spec)), quantized(codes.add_to(arena, spec.shape)) {
    gpu.call().quantized = view_in(arena, buffers_, quantized);
  }

  [[nodiscard]] std::vector<Bytes> memory() const {
    std::vector<Bytes> all;
    all.reserve(buffers_.size());
    for (const DeviceBuffer& buffer : buffers_) all.push_back(buffer.download());
    return all;
  }

  Forward problem;
  Arena arena;
  Quantized quantized;
  OnDevice<NormForward> gpu{problem};

 private:
  std::vector<DeviceBuffer> buffers_{arena.buffers().begin(), arena.buffers().end()};
};

Result verify_codes(const Case& spec, const Codes& codes, bool beside_y = false) {
  QuantizedCall call(spec, codes);
  SCOPED_TRACE(testing::Message() << call.problem << "\n  code type " << static_cast<int>(codes.dtype) << ", scaling "
                                  << static_cast<int>(codes.scaling));
  const Outputs plain = run(call.problem);
  if (!beside_y) call.gpu.call().y = {};
  EXPECT_TRUE(succeeded(call.gpu.launch()));
  Outputs others = call.gpu.outputs();
  if (!beside_y) others.erase("y");
  const bool has_nan = std::isnan(plain.at("y").front() + plain.at("y").back());
  if (!has_nan) {
    EXPECT_TRUE(same_outputs(others, plain));
  }

  Arena unfused;
  const Tensor y = unfused.add(call.problem.call.y.dtype, spec.shape);
  fill(y, table(plain.at("y"), reference::col_count(spec.shape)));
  const std::vector<Bytes> memory = call.memory();
  EXPECT_TRUE(holds_codes_of(call.arena, memory, call.quantized, y));
  const Quantized result = view_in(call.arena, memory, call.quantized);
  return {read(result.codes), read(result.scale), codes.with_amax ? read(result.amax).front() : 0};
}

// With a zero weight, y is the bias.
Case giving(const Values& y, DType dtype = DType::f32) {
  return {
      .dtype = dtype, .shape = {1, y.size()}, .weight = {.values = repeating({0})}, .bias = {.values = repeating(y)}};
}

TEST(Quantize, EveryKernelAndScaling) {
  std::size_t turn = 0;
  std::vector<Case> cases = row_kinds({}, 5);
  for (const Geometry& geometry : {Geometry{32, 4, 1}, {24, 8, 1}, {32, 16, 1}, {24, 32, 1}, {32, 96, 1}}) {
    cases.push_back({.shape = {3, geometry.tile_cols() - 16}, .geometry = geometry});
  }
  for (Case& spec : cases) {
    for (const DType dtype : kDTypes) {
      for (const Scaling scaling : kScalings) {
        spec.dtype = dtype;
        spec.norm = kNorms[++turn / 4 % 2];
        verify_codes(spec, {.dtype = kCodeTypes[turn % 3], .scaling = scaling, .with_amax = turn % 7 < 3},
                     turn % 2 == 0);
      }
    }
  }
}

// Such a thread works out two scales.
TEST(Quantize, WideThreads) {
  std::size_t turn = 0;
  for (const int threads : {4, 8, 16, 32, 64}) {
    for (const Scaling scaling : kScalings) {
      for (const auto& [thread_cols, spare_cols] : {std::pair{40, 16}, {48, 3}, {56, 16}, {56, 20 * threads}}) {
        const Geometry geometry{thread_cols, threads, 1};
        const Case spec{.dtype = ++turn % 3 == 0 ? DType::f16 : DType::bf16,
                        .shape = {3, geometry.tile_cols() - spare_cols},
                        .geometry = geometry};
        for (const Case& variant : variants(spec))
          verify_codes(variant, {.scaling = scaling, .with_amax = turn % 5 < 2}, true);
      }
    }
  }
}

TEST(Quantize, AnyWidthStrideAndAlignment) {
  Random random(1);
  for (int round = 0; round < 120; ++round) {
    const Layout layout{.shift = random.between(0, 16),
                        .pad = random.between(0, 3),
                        .step = random.pick({1, 1, 1, 1, 2, -1}),
                        .reversed = random.one_in(6)};
    const auto cols = static_cast<std::int64_t>(std::exp2(6 + 6 * random.noise()));
    Case spec{.dtype = random.pick(kDTypes),
              .shape = {2, random.between(1, 3), cols},
              .dropout = random.one_in(3) ? 0.1F : 0};
    if (random.one_in(2)) spec.layout = layout;
    spec.rounding.normalized = random.one_in(2);
    verify_codes(spec, {.dtype = random.pick(kCodeTypes), .scaling = random.pick(kScalings), .layout = layout},
                 random.one_in(2));
  }
}

TEST(Quantize, GroupMajorScalesCapsFloorsAndPowersOfTwo) {
  const Case spec{.norm = Norm::rms, .shape = {5, 1024}};
  verify_codes(spec, {.scaling = Scaling::per_128, .group_major = true});
  EXPECT_EQ(verify_codes(spec, {.options = {.cap = 0.875F}}).scale, Values(5, 0x1p-9));
  EXPECT_EQ(verify_codes(spec, {.options = {.min_scale = 0.75F}}).scale, Values(5, 0.75));
  for (const double scale : verify_codes(spec, {.scaling = Scaling::per_32, .options = {.power_of_two = true}}).scale) {
    EXPECT_EQ(scale, std::exp2(std::ilogb(scale)));
  }
  EXPECT_EQ(verify_codes(giving({448, 1}), {.options = {.power_of_two = true}}).scale, Values{1});
  EXPECT_EQ(verify_codes(giving({449, 1}), {.options = {.power_of_two = true}}).scale, Values{2});
}

TEST(Quantize, SaturatesAndRoundsToEven) {
  const Codes unit{.scaling = Scaling::given, .given_scale = 1};
  EXPECT_EQ(verify_codes(giving({1000, -INFINITY, 17, 19}), unit).codes, (Values{448, -448, 16, 20}));
  Codes integers = unit;
  integers.dtype = DType::i8;
  const Result result = verify_codes(giving({127.6, 0.5, 1.5, 2.5, -300}), integers);
  EXPECT_EQ(result.codes, (Values{127, 0, 2, 2, -128}));
  EXPECT_EQ(result.amax, 300);
}

TEST(Quantize, RoundsYToItsTypeFirst) {
  Case spec = giving({1.0635}, DType::bf16);
  spec.bias.dtype = DType::f32;
  EXPECT_EQ(verify_codes(spec, {.scaling = Scaling::given, .given_scale = 1}).codes, Values{1});
}

// Values whose quotients lie next to the midpoints between codes, where a reciprocal would round the other way.
Values near_ties(DType dtype, float scale) {
  Values y;
  for (int code = 0; code < 123; ++code) {
    const auto tie =
        static_cast<float>((reference::decode(dtype, code) + reference::decode(dtype, code + 1)) / 2 * scale);
    y.insert(y.end(), {std::nextafter(tie, 0.0F), tie, -tie, std::nextafter(tie, INFINITY)});
  }
  y.resize(512);  // Wide enough for the kernels that know y's type.
  return y;
}

TEST(Quantize, DividesExactlyAtEveryTieAndEveryMagnitude) {
  for (const DType dtype : kCodeTypes) {
    for (const float scale : {0.013F, 3.0F, 0.1F, 7e-19F, 1.3e-38F, 1e-41F, 1.3e25F, 7e28F, 3e33F}) {
      const Values y = near_ties(dtype, scale);
      verify_codes(giving(y), {.dtype = dtype, .scaling = Scaling::given, .given_scale = scale});
      verify_codes(giving(y), {.dtype = dtype, .scaling = Scaling::per_32});
    }
  }
}

// These scales bring a quotient closer to a rounding boundary than even two floats can tell.
TEST(Quantize, DividesExactlyByScalesNextToShortNumbers) {
  const auto verify_ties = [](DType y_type, DType dtype, float scale) {
    verify_codes(giving(near_ties(dtype, scale), y_type),
                 {.dtype = dtype, .scaling = Scaling::given, .given_scale = scale});
  };
  for (const float round : {1.046875F, 1.296875F, 1.5F, 1.765625F, 1.984375F}) {
    for (const int ulps : {-129, -7, -3, -2, -1, 0, 1, 2, 3, 7, 129}) {
      verify_ties(DType::f32, DType::i8, round + static_cast<float>(ulps) * 0x1p-23F);
    }
  }
  for (const DType y_type : kDTypes) {
    for (const DType dtype : kCodeTypes) {
      for (const float all_ones : {0x1.fffffep-1F, 0x1.fffffep0F, 0x1.fffffep1F, 0x1.fffffep2F}) {
        verify_ties(y_type, dtype, all_ones);
      }
    }
  }
}

TEST(Quantize, InfinitiesAndOverflowsKeepTheirSigns) {
  Values y{3e38, -3e38, INFINITY, -INFINITY, 1, -1, 0};
  y.resize(1024, 2);
  for (const DType dtype : kCodeTypes) {
    for (const float scale : {1.0F, 0.1F, 3e-30F, 7e-30F, -0.1F, 0.0F, INFINITY}) {
      verify_codes(giving(y, DType::bf16), {.dtype = dtype, .scaling = Scaling::given, .given_scale = scale});
    }
    const Values scales = verify_codes(giving(y, DType::bf16), {.dtype = dtype, .scaling = Scaling::per_64}).scale;
    EXPECT_TRUE(std::isinf(scales[0]) && std::isfinite(scales[1]));
    verify_codes(giving(y, DType::bf16), {.dtype = dtype, .scaling = Scaling::per_64, .options = {.cap = 1e-20F}});
  }
}

TEST(Quantize, ZerosGetZeroCodesAndAFiniteScale) {
  for (const DType dtype : kCodeTypes) {
    for (const Scaling scaling : {Scaling::per_row, Scaling::per_64}) {
      const Result result = verify_codes(giving(Values(128, 0)), {.dtype = dtype, .scaling = scaling});
      EXPECT_EQ(result.codes, Values(128, 0));
      for (const double scale : result.scale) EXPECT_TRUE(std::isnormal(static_cast<float>(scale)));
    }
  }
}

TEST(Quantize, ANaNInTheFirstOrLastLaneShows) {
  for (const std::size_t col : {0, 2047}) {
    Values y(2048, 1);
    y[col] = reference::kNaN;
    const Result rows =
        verify_codes(giving(y, DType::bf16), {.dtype = DType::i8, .options = {.cap = 2, .power_of_two = true}});
    EXPECT_TRUE(std::isnan(rows.scale[0]) && std::isnan(rows.amax));
    const Result groups = verify_codes(giving(y, DType::bf16), {.scaling = Scaling::per_128});
    EXPECT_TRUE(std::isnan(groups.scale[col / 128]) && std::isfinite(groups.scale[1]));
  }
}

TEST(Quantize, TheReferenceCallGivesTheSameCodes) {
  QuantizedCall call(giving({0.3, -2, 5, 1e-3}, DType::f16), {});
  ASSERT_TRUE(succeeded(call.gpu.launch()));
  call.problem.call.quantized = call.quantized;
  ASSERT_TRUE(succeeded(reference::layer_norm(call.problem.call)));
  EXPECT_TRUE(same_bytes(call.memory(), call.arena.buffers()));
}

TEST(Quantize, RefusesBadArguments) {
  const auto expect_refused = [](const auto& spoil, const std::vector<std::string>& words) {
    QuantizedCall call({.shape = {4, 256}}, {.scaling = Scaling::per_128});
    spoil(call.gpu.call().quantized, call.gpu.call());
    EXPECT_TRUE(failed(call.gpu.launch(), StatusCode::invalid_argument, words));
    EXPECT_TRUE(call.gpu.untouched());
    EXPECT_TRUE(same_bytes(call.memory(), call.arena.buffers()));
  };
  expect_refused([](auto& q, auto&) { q.codes.dtype = DType::bf16; }, {"quantized.codes", "bf16"});
  expect_refused([](auto&, auto& call) { call.y.dtype = DType::e4m3; }, {"y", "e4m3"});
  expect_refused([](auto& q, auto&) { q.scale = {}; }, {"quantized.scale", "required"});
  expect_refused([](auto& q, auto&) { q.codes = {}; }, {"quantized.codes"});
  for (const Scaling wrong : {Scaling::given, Scaling::per_row, Scaling::per_64}) {
    expect_refused([&](auto& q, auto&) { q.scaling = wrong; }, {"quantized.scale", "[4, 2]"});
  }
  expect_refused([](auto& q, auto&) { q.scaling = Scaling{9}; }, {"quantized.scaling", "9"});
  expect_refused([](auto& q, auto&) { q.cap = 0; }, {"quantized.cap"});
  expect_refused([](auto& q, auto&) { q.min_scale = 0; }, {"quantized.min_scale"});
  expect_refused([](auto& q, auto&) { q.amax.data = q.scale.data; }, {"quantized.amax", "overlaps"});
  expect_refused([](auto& q, auto& call) { q.codes.data = call.x.data; }, {"quantized.codes", "overlaps", "x"});
}

}  // namespace
}  // namespace addnorm::test
