// Where fill() writes, what its values depend on, and what it refuses.
#include <set>

#include "init/harness.hpp"
#include "init/plan.hpp"
#include "reference/rng.hpp"
#include "support/allocations.hpp"

namespace addnorm::test {
namespace {

using reference::kNaN;

constexpr Distribution kNormal = init::normal(0, 1);

// From the known-answer file of Random123, the library of Philox's authors.
TEST(Philox, GivesItsKnownAnswers) {
  using Words = reference::PhiloxWords;
  EXPECT_EQ(reference::philox({}, 0), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(reference::philox({~0U, ~0U, ~0U, ~0U}, ~0ULL), (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(reference::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822),
            (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));

  // Over this interval a value is its draw, read as signed and rounded to fp32.
  const Values values = filled({init::uniform(-0x1p31, 0x1p31), {4}, DType::f32, Rng{}});
  const Words words = reference::philox({}, 0);
  for (std::size_t i = 0; i < 4; ++i) EXPECT_EQ(values[i], static_cast<float>(static_cast<std::int32_t>(words[i])));
}

TEST(Philox, TakesEveryBitOfTheSeedTheOffsetAndTheIndex) {
  const Rng far{.seed = 0xfedcba9876543210, .offset = 0x8123456789abcdef};
  // The group's number carries into its high word within the shard.
  const Rng rng = far.fork("w").shard({1LL << 20, 1LL << 40}, {77777, (1LL << 34) - 21});
  const Filling f{init::uniform(-1, 1), {3, 50}, DType::f32, rng};
  EXPECT_TRUE(within({}, Tensor{nullptr, f.dtype, f.shape}, filled(f), filled_on_host(f)));
}

TEST(Philox, RowsOfDrawsStartNewGroups) {
  const Rng rng = Rng{.seed = 3, .offset = 9}.shard({4, 21}, {2, 7});
  const std::vector<std::uint32_t> draws = reference::draw_row(rng, {2, 3}, 1, 8);
  const std::uint32_t first = reference::philox({9, 0, 9, 0}, 3)[3];
  const std::uint32_t second = reference::philox({10, 0, 9, 0}, 3)[0];
  EXPECT_EQ(draws, (std::vector<std::uint32_t>{first >> 16, second & 0xffff, second >> 16}));
}

TEST(Philox, ForksAreDistinct) {
  constexpr Rng kRoot{.seed = 42, .offset = 7};
  static_assert(kRoot.fork("w").seed == 42 && kRoot.fork(0).offset == 7);
  std::set<std::uint64_t> seen{kRoot.substream, kRoot.fork("").substream};
  for (int i = 0; i < 40; ++i) {
    for (const Rng& layer : {kRoot.fork(i), kRoot.fork("layers." + std::to_string(i))}) {
      seen.insert(layer.substream);
      for (int j = 0; j < 40; ++j) seen.insert(layer.fork(j).substream);
    }
  }
  EXPECT_EQ(seen.size(), 2U + 40 * 2 * 41);
}

TEST(FillLayouts, NeitherTheGridNorTheStridesChangeAValue) {
  EXPECT_TRUE(same_bits(filled({kNormal, {40961}, DType::f32, {}, {}, 1}),
                        filled({kNormal, {40961}, DType::f32, {}, {}, 132})));
  const Values dense = filled({kNormal, {20, 10}});
  EXPECT_TRUE(same_bits(filled({.distribution = kNormal, .shape = {20, 10}, .layout = {.pad = 3}}), dense));
  EXPECT_TRUE(same_bits(filled({kNormal, {200}}), dense));
  EXPECT_TRUE(same_bits(filled({kNormal, {5, 40, 1, 1}}), dense));
  EXPECT_TRUE(same_bits(filled({kNormal, {}}), {dense[0]}));
}

// With one SM, threads take several packs.
TEST(FillLayouts, LongPiecesAtEveryAlignment) {
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const Filling dense{init::uniform(-1, 1), {33, 2051}, dtype};
    const Values expected = filled(dense);
    for (const Layout& layout : {Layout{.shift = 1}, Layout{.pad = 2}, Layout{.strides = {{1, 33}}}}) {
      EXPECT_TRUE(same_bits(filled({dense.distribution, dense.shape, dtype, dense.rng, layout, 1}), expected));
    }
  }
}

// Only where every row is whole chunks that start with a group does a thread have no shared memory to shift them in.
TEST(FillLayouts, LongPiecesThatNeedNoShift) {
  const Filling whole{init::uniform(-1, 1), {70, 2064}, DType::bf16, {.seed = 42}, {}, 1};
  const Values expected = filled({whole.distribution, whole.shape, whole.dtype});
  for (const Layout& layout : {Layout{}, Layout{.pad = 8}, Layout{.pad = 4}, Layout{.shift = 4}, Layout{.step = 2}}) {
    EXPECT_TRUE(same_bits(filled({whole.distribution, whole.shape, whole.dtype, whole.rng, layout, 1}), expected));
  }
  const auto count = static_cast<std::int64_t>(expected.size());
  for (const auto& [first, size] : {std::pair{4, count - 8}, {2, count - 8}, {0, count - 4}}) {
    EXPECT_TRUE(same_bits(filled({whole.distribution, {size}, whole.dtype, whole.rng.shard({count}, {first}), {}, 1}),
                          Values(expected.begin() + first, expected.begin() + first + size)));
  }
}

Values cut(const Values& values, const Dims& whole, const Dims& origin, const Dims& shape) {
  const Dims strides = Tensor::dense_strides(whole);
  Values part;
  for (std::int64_t flat = 0; flat < reference::element_count(shape); ++flat) {
    std::int64_t index = 0;
    std::int64_t rest = flat;
    for (int axis = shape.rank - 1; axis >= 0; rest /= shape[axis--])
      index += (origin[axis] + rest % shape[axis]) * strides[axis];
    part.push_back(values[static_cast<std::size_t>(index)]);
  }
  return part;
}

TEST(FillShards, EvenSplitsOfAXavierWeight) {
  const Dims whole{8, 12};
  const Distribution xavier = init::xavier_uniform(init::fans(whole));
  const Values all = filled({xavier, whole});
  for (const int axis : {0, 1}) {
    for (const int ways : {2, 4}) {
      Dims shape = whole;
      shape[axis] /= ways;
      for (Dims origin{0, 0}; origin[axis] < whole[axis]; origin[axis] += shape[axis]) {
        const Values shard = filled({xavier, shape, DType::f32, Rng{.seed = 42}.shard(whole, origin)});
        EXPECT_TRUE(same_bits(shard, cut(all, whole, origin, shape))) << shape << " at " << origin;
      }
    }
  }
}

Layout random_layout(Random& random, const Dims& shape) {
  Layout layout{.shift = random.between(0, 8),
                .pad = random.pick({0, 0, 1, 3, 8}),
                .step = random.pick({1, 1, 1, 1, 2, -1}),
                .reversed = random.one_in(6)};
  if (random.one_in(6)) {
    Dims column_major = shape;
    for (int axis = 0; axis < shape.rank; ++axis)
      column_major[axis] = axis == 0 ? 1 : column_major[axis - 1] * shape[axis - 1];
    layout.strides = column_major;
  }
  return layout;
}

TEST(FillShards, AnyShardInAnyLayoutIsASliceOfTheWhole) {
  const std::array distributions{init::constant(-2.5),
                                 init::uniform(-1, 3),
                                 kNormal,
                                 init::truncated_normal(0, 0.02, -2, 2),
                                 init::truncated_normal(0, 1, -2, 2),
                                 init::truncated_normal(0, 1, 1, 9)};
  for (int seed = 0; seed < 360; ++seed) {
    Random random(seed);
    Dims whole;
    for (std::int64_t axes = random.between(0, 3); axes > 0; --axes) whole.push_back(random.between(1, 4));
    whole.push_back(random.pick({1, 2, 3, 8, 13, 32, 75, whole.rank < 2 ? 601 : 40}));
    Dims origin = whole;
    Dims shape = whole;
    for (int axis = 0; axis < whole.rank; ++axis) {
      const bool split = random.one_in(2);
      origin[axis] = split ? random.between(0, whole[axis] - 1) : 0;
      if (split) shape[axis] = random.between(1, whole[axis] - origin[axis]);
    }
    Filling f{distributions[seed % 6], whole, kFillTypes[seed / 6 % 3], Rng{.seed = 7}.fork(seed)};
    const Filling shard{f.distribution, shape, f.dtype, f.rng.shard(whole, origin), random_layout(random, shape)};
    ASSERT_TRUE(same_bits(filled(shard), cut(filled(f), whole, origin, shape))) << "seed " << seed;
    ASSERT_TRUE(same_bits(filled_on_host(shard), cut(filled_on_host(f), whole, origin, shape))) << "seed " << seed;
  }
}

TEST(FillLayouts, OffsetsPast32Bits) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 32) + 3;
  const DeviceBuffer buffer((kStride + 100) * 2);
  ASSERT_TRUE(succeeded(addnorm::fill({buffer.data(), DType::f16, {2, 100}, {kStride, 1}}, kNormal, Rng{.seed = 42})));
  Bytes row(200);
  require(cudaMemcpy(row.data(), buffer.data() + kStride * 2, row.size(), cudaMemcpyDeviceToHost));
  EXPECT_TRUE(same_bits(read({row.data(), DType::f16, {100}}),
                        cut(filled({kNormal, {2, 100}, DType::f16}), {2, 100}, {1, 0}, {1, 100})));
}

detail::FillPlan plan_for(const Dims& shape, const Dims& strides) {
  alignas(16) static float element;
  detail::FillViews views;
  EXPECT_TRUE(succeeded(detail::check_fill({&element, DType::f32, shape, strides}, kNormal, {}, views)));
  return detail::plan_fill({}, views, 132);
}

TEST(FillPlans, DenseTensorsAreOneRowAndSpreadOverTheGpu) {
  for (const Dims& shape : {Dims{100'001}, Dims{100'001, 1}, Dims{128, 128, 3, 3}, Dims{5'000'000'001}}) {
    const detail::FillPlan plan = plan_for(shape, Tensor::dense_strides(shape));
    EXPECT_EQ(plan.args.rows.count, 1) << shape;
    EXPECT_GE(plan.shape.blocks, 132U) << shape;
    EXPECT_GE(plan.args.teams * plan.args.piece_cols, reference::element_count(shape)) << shape;
  }
}

TEST(FillPlans, SmsGetEvenShares) {
  for (const std::int64_t rows : {1024, 2304, 2305, 3000, 14336}) {
    const unsigned blocks = plan_for({rows, 4096}, {4096, 1}).shape.blocks;
    EXPECT_LE((blocks + 131) / 132 * 132, 1.1 * blocks) << rows;
  }
}

TEST(FillPlans, StridedRowsIdleFewLanes) {
  for (const std::int64_t cols : {64, 129, 644, 3001}) {
    const detail::FillArgs args = plan_for({1 << 16, cols}, {4096, 1}).args;
    EXPECT_LE(args.teams * args.piece_cols, 1.25 * (1 << 16) * cols) << cols;
  }
  EXPECT_TRUE(plan_for({512, 512}, {1, 512}).args.across_rows);
  EXPECT_FALSE(plan_for({512, 512}, {520, 1}).args.across_rows);
  EXPECT_LE(plan_for({1 << 20, 1 << 17}, {1, 1 << 20}).shape.shared_bytes, 48 << 10);
}

TEST(FillGraphs, ReplaysFollowTheSeedAndOffsetOnTheDevice) {
  const DeviceBuffer words(16);
  const DeviceBuffer buffer(Bytes(400, kPoison));
  const auto* on_device = reinterpret_cast<const std::uint64_t*>(words.data());
  const Rng rng = Rng{.seed = 40, .offset = 5, .device_seed = on_device, .device_offset = on_device + 1}.fork("w");
  const Graph graph([&](Stream stream) {
    EXPECT_TRUE(succeeded(addnorm::fill({buffer.data(), DType::f32, {100}}, kNormal, rng, stream)));
  });
  EXPECT_EQ(graph.node_count(), 1U);
  EXPECT_EQ(buffer.download(), Bytes(400, kPoison));
  for (const std::array<std::uint64_t, 2> added : {std::array<std::uint64_t, 2>{2, 0}, {2, 1}, {~0ULL, 1ULL << 40}}) {
    require(cudaMemcpy(words.data(), added.data(), sizeof added, cudaMemcpyHostToDevice));
    require(cudaDeviceSynchronize());
    graph.replay();
    const Filling plain{kNormal, {100}, DType::f32, Rng{.seed = 40 + added[0], .offset = 5 + added[1]}.fork("w")};
    EXPECT_TRUE(same_bits(read({buffer.download().data(), DType::f32, {100}}), filled(plain)));
    const Rng on_host = Rng{.seed = 40, .offset = 5, .device_seed = added.data(), .device_offset = &added[1]}.fork("w");
    EXPECT_TRUE(same_bits(filled_on_host({kNormal, {100}, DType::f32, on_host}), filled_on_host(plain)));
  }
}

TEST(FillCalls, EmptyTensorsSucceedAndChecksAllocateNothing) {
  for (const Dims& shape : {Dims{0}, Dims{3, 0, 2520}, Dims{5, 0}}) {
    const Tensor empty{nullptr, DType::bf16, shape};
    EXPECT_TRUE(succeeded(reference::fill(empty, kNormal, {})));
    EXPECT_TRUE(succeeded(addnorm::fill(empty, kNormal, {})));
    const std::size_t before = allocation_count();
    const bool as_expected =
        addnorm::fill(empty, kNormal, {}).ok() && !addnorm::fill(empty, init::lecun_normal(0), {}).ok();
    EXPECT_EQ(allocation_count(), before);
    EXPECT_TRUE(as_expected);
  }
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

class FillRefusals : public testing::Test {
 protected:
  // The reference refuses before it touches memory, so device pointers do for both.
  void expect_refused(const Tensor& tensor, const Distribution& d, const Rng& rng,
                      const std::vector<std::string>& words) {
    EXPECT_TRUE(failed(addnorm::fill(tensor, d, rng), StatusCode::invalid_argument, words));
    EXPECT_TRUE(failed(reference::fill(tensor, d, rng), StatusCode::invalid_argument, words));
    EXPECT_EQ(buffer_.download(), Bytes(256, kPoison));
  }

  void expect_refused(const Distribution& d, const std::vector<std::string>& words, DType dtype = DType::f32) {
    expect_refused({buffer_.data(), dtype, {4, 8}}, d, {}, words);
  }

  DeviceBuffer buffer_{Bytes(256, kPoison)};
};

TEST_F(FillRefusals, ImpossibleDistributions) {
  using namespace init;
  expect_refused(constant(kNaN), {"constant", "value", "nan"});
  expect_refused(constant(65520), {"value", "65520", "overflows", "f16"}, DType::f16);
  expect_refused(normal(kInfinity, 1), {"normal", "mean", "inf"});
  expect_refused(normal(0, -1), {"std", "-1"});
  expect_refused(normal(0, kNaN), {"std", "nan"});
  expect_refused(normal(0, 1e4), {"std", "10000", "overflows", "f16"}, DType::f16);
  expect_refused(normal(-3e38, 1e37), {"mean", "overflows", "f32"});
  expect_refused(init::uniform(2, 1), {"uniform", "low", "2", "high", "1"});
  expect_refused(init::uniform(kNaN, 1), {"low", "nan"});
  expect_refused(init::uniform(0, kInfinity), {"high", "inf", "overflows"});
  expect_refused(init::uniform(-1e5, 0), {"low", "-100000", "f16"}, DType::f16);
  expect_refused(init::uniform(0.999, 1), {"0.999", "no", "bf16"}, DType::bf16);
  expect_refused(init::uniform(0.1, 0.1), {"0.1", "no", "f32"});
  expect_refused(truncated_normal(0, 1, 0, kNaN), {"truncated_normal", "high", "nan"});
  expect_refused(truncated_normal(0, 1, 1.001, 1.002), {"1.001", "1.002", "no", "bf16"}, DType::bf16);
  expect_refused(truncated_normal(0, 0, 1, 2), {"std", "0", "mean"});
  expect_refused(truncated_normal(0, 1e39, 1, 2), {"std", "1e+39"});
  expect_refused(truncated_normal(0, 1, 7e4, kInfinity), {"overflows", "f16"}, DType::f16);
  expect_refused(truncated_normal(0, 1, kInfinity, kInfinity), {"overflows"});
  expect_refused({.kind = static_cast<Distribution::Kind>(9)}, {"kind", "9"});
}

TEST_F(FillRefusals, ImpossibleSchemesAndRecipes) {
  using namespace init;
  expect_refused(lecun_normal(0), {"lecun_normal", "fan_in", "0"});
  expect_refused(lecun_uniform(fans({8})), {"lecun_uniform", "fan_in", "axes"});
  expect_refused(xavier_uniform(4, -2), {"xavier_uniform", "fan_out", "-2"});
  expect_refused(xavier_normal(0, 4), {"xavier_normal", "fan_in", "0"});
  expect_refused(xavier_normal(4, 4, -1), {"gain", "-1"});
  expect_refused(kaiming_uniform(0), {"kaiming_uniform", "fan", "0"});
  expect_refused(kaiming_normal(4, gain(static_cast<Activation>(99))), {"gain", "nan"});
  expect_refused(kaiming_normal(4, leaky_relu_gain(kNaN)), {"gain", "nan"});
  expect_refused(gpt2(Role::bias, 0), {"gpt2", "layers", "0"});
  expect_refused(gpt2(Role::value, 2, -0.5), {"gpt2", "std", "-0.5"});
  expect_refused(gpt2(static_cast<Role>(99), 2), {"role", "99"});
  expect_refused(fixup(Role::ffn_input, {8, 8}, -1), {"fixup", "branches", "-1"});
  expect_refused(fixup(Role::ffn_input, {8, 8}, 4, 1), {"branch_layers", "1", "2"});
  expect_refused(t_fixup(Role::value, {8, 8}, 0, Stack::encoder), {"t_fixup", "layers", "0"});
  expect_refused(t_fixup(Role::value, {8, 8}, 2, static_cast<Stack>(5)), {"stack", "5"});
  expect_refused(deepnorm(Role::value, {}, 4), {"deepnorm", "fan_in", "0"});
}

TEST_F(FillRefusals, BadTensorsAndShards) {
  std::byte* data = buffer_.data();
  expect_refused(Tensor{}, kNormal, {}, {"tensor", "required"});
  expect_refused({nullptr, DType::f32, {4}}, kNormal, {}, {"tensor", "null"});
  expect_refused({static_cast<const void*>(data), DType::f32, {4}}, kNormal, {}, {"tensor", "const"});
  expect_refused({data + 2, DType::f32, {4}}, kNormal, {}, {"tensor", "aligned"});
  expect_refused({data, DType::f32, {4, 8}, {0, 1}}, kNormal, {}, {"tensor", "overlaps"});

  const Tensor tensor{data, DType::f32, {4, 8}};
  expect_refused(tensor, kNormal, {.origin = {4, 0}}, {"rng.origin", "rng.global_shape"});
  expect_refused(tensor, kNormal, {.global_shape = {32}}, {"rng.global_shape", "1", "2"});
  expect_refused(tensor, kNormal, Rng{}.shard({8, 8}, {4}), {"rng.origin", "1", "2"});
  expect_refused(tensor, kNormal, Rng{}.shard({8, 8}, {5, 0}), {"[4, 8]", "[5, 0]", "[8, 8]"});
  expect_refused(tensor, kNormal, Rng{}.shard({8, 9}, {0, -1}), {"[0, -1]"});
  expect_refused(tensor, kNormal, Rng{}.shard({1LL << 31, 1LL << 31}, {0, 0}), {"rng.global_shape", "2^60"});
  const auto word = [&](int offset) { return reinterpret_cast<const std::uint64_t*>(data + offset); };
  expect_refused(tensor, kNormal, {.device_seed = word(132)}, {"rng.device_seed", "aligned"});
  expect_refused(tensor, kNormal, {.device_offset = word(8)}, {"tensor", "overlaps", "rng.device_offset"});

  std::array<std::uint64_t, 4> host{};
  EXPECT_TRUE(failed(addnorm::fill(tensor, kNormal, {.device_seed = host.data()}), StatusCode::invalid_argument,
                     {"rng.device_seed", "host"}));
  EXPECT_TRUE(failed(addnorm::fill({host.data(), DType::f32, {4}}, kNormal, {}), StatusCode::invalid_argument,
                     {"tensor", "host"}));
}

}  // namespace
}  // namespace addnorm::test
