// statistics() against its reference and against values known on paper, then the diagnosis. One file, since each
// costs seconds to compile.
#include "addnorm/stats.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "support/allocations.hpp"
#include "support/compare.hpp"
#include "support/describe.hpp"
#include "support/gpu.hpp"

namespace addnorm::test {
namespace {

using reference::kInfinity;
using reference::kNaN;
using Counts = std::vector<std::int64_t>;

constexpr DType kTypes[] = {DType::f32, DType::f16, DType::bf16};
constexpr double kAccuracy = 1e-6;  // Of the mean and of the standard deviation, as a share of the latter.
// So many elements fill a warp's 8 KiB and leave some over, which take another path.
constexpr std::int64_t kPastATile = 4131;

struct Outcome {
  Statistics statistics;
  Counts counts;
};

// A call on the device, with poisoned outputs and workspace. The workspace is misaligned and just large enough.
struct DeviceCall {
  explicit DeviceCall(const StatisticsCall& wanted)
      : call(wanted),
        outputs(Bytes(sizeof(Statistics) + wanted.histogram.bins * sizeof(std::int64_t), kPoison)),
        workspace(Bytes(workspace_bytes(wanted) + 1, kPoison)) {
    call.result = reinterpret_cast<Statistics*>(outputs.data());
    if (call.histogram.bins > 0) call.histogram.counts = reinterpret_cast<std::int64_t*>(call.result + 1);
    call.workspace = {workspace.data() + 1, workspace_bytes(wanted)};
  }

  [[nodiscard]] Outcome outcome() const {
    const Bytes bytes = outputs.download();
    const auto* result = reinterpret_cast<const Statistics*>(bytes.data());
    const auto* counts = reinterpret_cast<const std::int64_t*>(result + 1);
    return {*result, Counts(counts, counts + call.histogram.bins)};
  }

  [[nodiscard]] Outcome run() const {
    EXPECT_TRUE(succeeded(statistics(call)));
    return outcome();
  }

  StatisticsCall call;
  DeviceBuffer outputs;
  DeviceBuffer workspace;
};

Outcome run_reference(StatisticsCall call) {
  Outcome outcome{{}, Counts(call.histogram.bins, -1)};
  call.result = &outcome.statistics;
  call.histogram.counts = outcome.counts.data();
  EXPECT_TRUE(succeeded(reference::statistics(call)));
  return outcome;
}

Counts tallies(const Statistics& s) { return {s.count, s.nans, s.infinities, s.zeros, s.saturated, s.below, s.above}; }

void expect_near(const char* name, double actual, double expected, double bound) {
  EXPECT_TRUE(std::isnan(expected) ? std::isnan(actual) : std::abs(actual - expected) <= bound)
      << name << " is " << actual << ", not " << expected << ": off by " << actual - expected << ", not " << bound;
}

void expect_agreement(const Statistics& actual, const Statistics& expected) {
  EXPECT_EQ(tallies(actual), tallies(expected));
  expect_near("mean", actual.mean, expected.mean, kAccuracy * expected.stddev + 1e-15 * std::abs(expected.mean));
  expect_near("stddev", actual.stddev, expected.stddev, kAccuracy * expected.stddev);
  expect_near("rms", actual.rms, expected.rms, kAccuracy * expected.rms);
  expect_near("min", actual.min, expected.min, 0);
  expect_near("max", actual.max, expected.max, 0);
  expect_near("saturated_share", actual.saturated_share, expected.saturated_share, 0);
}

// Sixteen bins whose edges fp32 computes exactly.
constexpr StatisticsCall kEverything{.saturation = 0.7F, .histogram = {.bins = 16, .low = -1, .high = 1}};

// Runs on the device, where every byte around the tensor is NaN, and holds the outcome to the reference's.
Outcome verify(DType dtype, const Dims& shape, const Layout& layout, const Pattern& pattern,
               StatisticsCall call = kEverything) {
  Arena arena;
  call.x = arena.add(dtype, shape, layout);
  SCOPED_TRACE(testing::Message() << call.x << " shift " << layout.shift);
  fill(call.x, pattern);
  const Outcome expected = run_reference(call);

  std::vector<DeviceBuffer> buffers;
  for (const Bytes& bytes : arena.buffers()) buffers.emplace_back(bytes).forbid();
  call.x = arena.view_in(buffers, call.x);
  permit(call.x);
  Outcome actual = DeviceCall(call).run();
  expect_agreement(actual.statistics, expected.statistics);
  EXPECT_EQ(actual.counts, expected.counts);
  for (const DeviceBuffer& buffer : buffers) EXPECT_TRUE(same_bytes({buffer.download()}, arena.buffers()));
  return actual;
}

// Some zeros of both signs, and some values beyond kEverything's limits.
double mixed(const Cell& cell) { return std::abs(cell.noise) < 0.1 ? cell.noise * 0 : 1.2 * cell.noise + 0.1; }

TEST(Statistics, KnownValues) {
  const Values values{-2, -1, -0.0, 0, 0.5, 1, 1.5, 4, kNaN, kInfinity, -kInfinity};
  for (const DType dtype : kTypes) {
    for (const std::int64_t n : {1, 400}) {
      const Outcome got = verify(dtype, {11 * n}, {}, repeating(values),
                                 {.saturation = 1, .histogram = {.bins = 4, .low = -1, .high = 1}});
      expect_agreement(got.statistics,
                       {11 * n, n, 2 * n, 2 * n, 3 * n, n, 2 * n, 0.5, std::sqrt(2.8125), 1.75, -2, 4, 0.375});
      EXPECT_EQ(got.counts, (Counts{n, 0, 2 * n, 2 * n}));
    }
  }
}

TEST(Statistics, EverySizeAroundAChunkATileAndABlock) {
  for (const DType dtype : kTypes) {
    for (const int bytes : {4, 12, 16, 28, 8188, 8192, 8208, 32764, 32768, 36868}) {
      verify(dtype, {bytes / size_of(dtype)}, {.shift = bytes % 7}, mixed);
    }
  }
}

TEST(Statistics, AnyLayout) {
  Random random(5);
  for (int trial = 0; trial < 90; ++trial) {
    Dims shape;
    for (int axis = static_cast<int>(random.between(0, 3)); axis > 0; --axis) shape.push_back(random.between(1, 5));
    shape.push_back(random.pick({1, 3, 8, 15, 16, 23, 64, 100, 257}));
    Layout layout{.shift = random.between(0, 8),
                  .pad = random.pick({0, 0, 1, 2, 4, 8}),
                  .step = random.pick({1, 1, 1, 1, -1, 2}),
                  .reversed = random.one_in(3)};
    if (random.one_in(2)) {
      Dims strides = Arena().add(DType::f32, shape, layout).strides;
      const auto any_axis = [&] { return static_cast<int>(random.between(0, shape.rank - 1)); };
      const int first = any_axis();
      const int second = any_axis();
      std::swap(shape[first], shape[second]);
      std::swap(strides[first], strides[second]);
      if (random.one_in(2)) strides[any_axis()] = random.between(0, 1);  // Broadcast, or overlapping.
      layout.strides = strides;
    }
    verify(kTypes[trial % 3], shape, layout, mixed);
  }
  verify(DType::bf16, {3, 4, 5, 77}, {.shift = 1, .pad = 3}, mixed);
  verify(DType::bf16, {3, 2, 5, 128}, {.pad = 8}, mixed);
  verify(DType::bf16, {7, 3001}, {.pad = 2}, mixed);
}

// Enough chunks and enough leftovers to fill tiles, under one, two and three outer axes that do not merge.
TEST(Statistics, SlicedRowsFillTiles) {
  for (const DType dtype : kTypes) {
    verify(dtype, {1400, 29}, {.shift = 1, .pad = 2}, mixed);
    verify(dtype, {70, 20, 29}, {.strides = Dims{625, 31, 1}}, mixed);
    verify(dtype, {10, 7, 20, 29}, {.strides = Dims{4400, 625, 31, 1}}, mixed);
    verify(dtype, {90, 50}, {.pad = 1, .step = 3}, mixed);
    verify(dtype, {9000}, {.step = 3}, mixed);
  }
}

TEST(Statistics, AScalarAndNothing) {
  EXPECT_EQ(verify(DType::bf16, {}, {}, repeating({-3})).statistics.rms, 3);
  for (const Dims& shape : {Dims{0}, Dims{3, 0}, Dims{3, 0, 2520}}) {
    const Outcome got = verify(DType::bf16, shape, {}, mixed);
    expect_agreement(got.statistics, {0, 0, 0, 0, 0, 0, 0, kNaN, kNaN, kNaN, kNaN, kNaN, kNaN});
    EXPECT_EQ(got.counts, Counts(16));
  }
  EXPECT_TRUE(std::isnan(verify(DType::f16, {kPastATile}, {}, repeating({kNaN, kInfinity})).statistics.mean));
}

TEST(Statistics, LargeMeansAndConstants) {
  const Statistics steps = verify(DType::f32, {8000}, {}, repeating({1e7, 1e7 + 1, 1e7 + 2, 1e7 + 3})).statistics;
  EXPECT_NEAR(steps.stddev, std::sqrt(1.25), 1e-6);
  verify(DType::f32, {9001}, {}, [](const Cell& cell) { return cell.col == 4000 ? 16777215 : 16777216; });
  for (const DType dtype : kTypes) {
    verify(dtype, {9001}, {}, uniform(4000, 40));
    for (const double value : {0.0, 0.1, -1e-40, reference::max_finite(dtype)}) {
      EXPECT_EQ(verify(dtype, {kPastATile}, {}, repeating({value})).statistics.stddev, 0);
    }
  }
}

TEST(Statistics, TheWholeRangeOfEachType) {
  for (const DType dtype : kTypes) {
    const double most = reference::max_finite(dtype);
    for (const double size : {4 * reference::ulp(dtype, 0), 1e-30, 1e-21, 1e-16, 1e-15, 1e14, 1e15, 1e20, most}) {
      if (size > most) continue;
      verify(dtype, {kPastATile}, {}, uniform(0, size), {.saturation = static_cast<float>(size / 3)});
      verify(dtype, {kPastATile}, {}, uniform(-0.75 * size, 0.25 * size),
             {.saturation = static_cast<float>(size * 0.7)});
    }
  }
}

TEST(Statistics, EverySixteenBitValue) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const auto every = [=](const Cell& cell) { return reference::from_bits(dtype, cell.col); };
    for (const float saturation : {-0.0F, 1.0F, std::nextafter(1.0F, 0.0F)}) {
      verify(dtype, {65536}, {}, every, {.saturation = saturation, .histogram = kEverything.histogram});
    }
  }
}

TEST(Statistics, OneOddElementAnywhere) {
  for (const DType dtype : kTypes) {
    for (const double odd : {3000.0, 0.0, -0.0, kNaN, -kInfinity}) {
      for (const int place : {0, 1, 4095, 4098}) {
        verify(dtype, {4099}, {}, [=](const Cell& cell) { return cell.col == place ? odd : cell.noise; });
      }
    }
  }
}

// From a lone hole in a tile, to a lone number in one. The holes must reach no count, bin or extreme.
TEST(Statistics, SprinkledWithNaNsAndInfinities) {
  const Values holes{kNaN, kInfinity, -kInfinity};
  for (const DType dtype : kTypes) {
    for (const double share : {2e-4, 0.1, 0.9, 0.9998}) {
      for (const float mean : {0.0F, -50.0F}) {
        Random random(3);
        const auto sprinkled = [&](const Cell& cell) {
          return std::abs(random.noise()) < share ? holes[cell.col % 3] : mean + mixed(cell);
        };
        verify(dtype, {5 * kPastATile}, {}, sprinkled,
               {.saturation = 0.7F - mean, .histogram = {.bins = 16, .low = mean - 1, .high = mean + 1}});
      }
    }
  }
}

// Every thread of the emulator's grid takes five batches, whose mean drifts.
TEST(Statistics, ManyBatchesPerThread) {
  verify(DType::f32, {1320, 1000}, {.pad = 1},
         [](const Cell& cell) { return 1e4 + static_cast<double>(cell.row) + cell.noise; },
         {.saturation = 11000, .histogram = {.bins = 64, .low = 10000, .high = 11024}});
}

// Each thread's first elements are unlike the rest, which are equal, so that all rounding errors point one way.
TEST(Statistics, AMisleadingStart) {
  constexpr std::int64_t kFirstRound = 1 << 18;
  verify(DType::f32, {2 * kFirstRound}, {},
         [](const Cell& cell) {
           if (cell.col >= kFirstRound) return 0.1;
           return cell.col % 2048 < 128 && cell.col % 4 == 0 ? 3000.3 : kNaN;
         },
         {});
  verify(DType::f32, {4 * kFirstRound}, {}, [](const Cell& cell) { return cell.col < kFirstRound ? 7.7 : 0.1; }, {});
}

// Two values in turn, so that rounding errors add up. Up to a mean of 1.41 deviations, the pivot is 0.
TEST(Statistics, MeansOnBothSidesOfWhereThePivotIsDropped) {
  for (const double mean : {1.39, 1.43, 16.1}) {
    verify(DType::f32, {3 << 18}, {}, repeating({mean - 1, mean + 1}), {});
    verify(DType::f16, {3 << 19}, {}, repeating({mean - 1, mean + 1}), {});
  }
}

TEST(Statistics, CountsPastTwoToThe32) {
  Arena arena;
  const Tensor row = arena.add(DType::bf16, {4096});
  fill(row, repeating({0, 2, 0, kNaN}));
  std::vector<DeviceBuffer> buffers;
  buffers.emplace_back(arena.buffers()[0]);
  const Tensor x = slice(arena.view_in(buffers, row), 0, {4096, 1 << 25}, {1, 0});
  const Outcome got = DeviceCall({.x = x, .saturation = 1, .histogram = kEverything.histogram}).run();
  constexpr std::int64_t n = std::int64_t{1} << 35;
  expect_agreement(got.statistics,
                   {4 * n, n, 0, 2 * n, n, 0, n, 2.0 / 3, std::sqrt(8.0 / 9), std::sqrt(4.0 / 3), 0, 2, 1.0 / 3});
  EXPECT_EQ(got.counts[8], 2 * n);
}

TEST(HugeRows, StatisticsReachPastTwoToThe32Elements) {
  constexpr std::int64_t kCols = 3001;
  constexpr std::int64_t kStride = (std::int64_t{1} << 31) + 3;
  Arena arena;
  StatisticsCall call = kEverything;
  call.x = arena.add(DType::f16, {3, kCols});
  fill(call.x, mixed);
  const Outcome expected = run_reference(call);
  const DeviceBuffer buffer(2 * (2 * kStride + kCols));
  for (int row = 0; row < 3; ++row) {
    require(cudaMemcpy(buffer.data() + 2 * row * kStride, reference::address(call.x, row * kCols), 2 * kCols,
                       cudaMemcpyHostToDevice));
  }
  call.x = {buffer.data(), DType::f16, {3, kCols}, {kStride, 1}};
  const Outcome got = DeviceCall(call).run();
  expect_agreement(got.statistics, expected.statistics);
  EXPECT_EQ(got.counts, expected.counts);
}

TEST(Histograms, AnyNumberOfBins) {
  for (const int bins : {1, 256, 257, kMaxHistogramBins}) {
    // Quarters, so that many values lie on an edge, and some outside.
    const auto quarters = [=](const Cell& cell) { return std::round(cell.noise * (2 * bins + 8)) / 4 + bins / 2.0; };
    verify(DType::f32, {9000}, {}, quarters, {.histogram = {.bins = bins, .low = 0, .high = static_cast<float>(bins)}});
  }
}

// These bins are counted in 2, 3, 5 and 6 parts, which makes the arithmetic exact.
TEST(Histograms, BinsInPartsPlaceEverySixteenBitValue) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    for (const auto& [bins, high] : {std::pair{127, 1.0F}, {64, 3.0F}, {4, 5.0F}, {25, 6.0F}}) {
      verify(dtype, {65536}, {}, [=](const Cell& cell) { return reference::from_bits(dtype, cell.col); },
             {.histogram = {.bins = bins, .low = -high, .high = high}});
    }
  }
}

// The last spare counter is the last word of shared memory.
TEST(Histograms, ValuesAroundTheLastSpareCounter) {
  for (const auto& [bins, reach] : {std::pair{1, 126}, {84, 126}, {85, 127}, {257, 385}, {kMaxHistogramBins, 1536}}) {
    for (const int past : {0, 1}) {
      verify(DType::f16, {kPastATile}, {}, repeating({0.5, 1.0 * reach + past}),
             {.histogram = {.bins = bins, .low = 0, .high = static_cast<float>(bins)}});
    }
  }
}

TEST(Histograms, TheWidestAndTheNarrowestRange) {
  for (const float high : {0x1p98F, 0x1p-123F}) {
    verify(DType::bf16, {kPastATile}, {}, uniform(0, 1.1 * high),
           {.histogram = {.bins = 16, .low = -high, .high = high}});
  }
}

// Each limit and its neighbours in the type, then values further and further out. The ranges have 0 as an edge, as a
// limit, inside a bin and outside; some limits are no values of the type, and some lie beyond it. Eight bins have
// spare counters up to 14.75 widths above the range.
TEST(Histograms, TheLimitsAreExact) {
  const std::pair<float, float> ranges[] = {
      {-4, 4}, {0, 0.3F},   {-3, 0},        {-0.7F, 0.9F}, {-0.3125F, 0.6875F}, {1, 2},
      {-3, 3}, {1e-35F, 1}, {-9.1F, -8.3F}, {100, 103},    {-1e5F, 1e5F},       {-2e5F, -1e5F}};
  for (const DType dtype : kTypes) {
    for (const auto& [low, high] : ranges) {
      for (const double beyond : {0.0, 14.7, 14.9, 400.0}) {
        Values values{low - beyond * (high - low), high + beyond * (high - low)};
        for (const double limit : {low, high}) {
          for (const int steps : {-1, 0, 1}) values.push_back(limit + steps * reference::ulp(dtype, limit));
        }
        const double most = reference::max_finite(dtype);
        for (double& value : values) value = std::clamp(value, -most, most);
        verify(dtype, {kPastATile}, {}, repeating(values), {.histogram = {.bins = 8, .low = low, .high = high}});
      }
    }
  }
  // To the fp16 instructions that compare bf16, this is an infinity.
  verify(DType::bf16, {kPastATile}, {}, repeating({-0x1p121}),
         {.histogram = {.bins = 2, .low = -0x1.000004p121F, .high = -0x1.000002p121F}});
}

TEST(Histograms, AnEdgeBelongsToTheBinAboveItEvenIfTheScaleIsInexact) {
  for (const float width : {3.0F, 7.0F, 41.0F}) {
    const auto edges = [=](const Cell& cell) { return static_cast<double>(cell.col % 11 - 5) * width; };
    const Outcome got =
        verify(DType::f16, {4400}, {}, edges, {.histogram = {.bins = 10, .low = -5 * width, .high = 5 * width}});
    EXPECT_EQ(got.counts, (Counts{400, 400, 400, 400, 400, 400, 400, 400, 400, 800}));
  }
}

TEST(Statistics, ReplayInAGraphWithTheSameBits) {
  Arena arena;
  const Tensor host = arena.add(DType::bf16, {40, 999});
  std::vector<DeviceBuffer> buffers;
  buffers.emplace_back(arena.buffers()[0]);
  StatisticsCall call = kEverything;
  call.x = arena.view_in(buffers, host);
  const DeviceCall captured(call);
  const Graph graph([&](Stream stream) { EXPECT_TRUE(succeeded(statistics(captured.call, stream))); });
  EXPECT_EQ(graph.node_count(), 2U);

  call.dependent_launch = false;
  const DeviceCall direct(call);
  call.x = host;
  for (const std::uint64_t seed : {1, 2}) {
    fill(host, mixed, seed);
    buffers[0].upload(arena.buffers()[0]);
    graph.replay();
    expect_agreement(direct.run().statistics, run_reference(call).statistics);
    EXPECT_TRUE(same_bytes({captured.outputs.download()}, {direct.outputs.download()}));
  }
}

TEST(Statistics, RefusesBadArgumentsAndWritesNothing) {
  const DeviceBuffer data(Bytes(4096));
  StatisticsCall wanted = kEverything;
  wanted.x = {data.data(), DType::f32, {4, 256}};
  const DeviceCall good(wanted);
  const Bytes before = good.outputs.download();
  StatisticsCall call = good.call;
  const auto refused = [&](const std::vector<std::string>& words, bool by_reference_too = true) {
    EXPECT_TRUE(failed(statistics(call), StatusCode::invalid_argument, words));
    EXPECT_TRUE(!by_reference_too || failed(reference::statistics(call), StatusCode::invalid_argument, words));
    call = good.call;
  };
  call.x = {};
  refused({"x", "required"});
  call.x.data = nullptr;
  refused({"x", "null"});
  call.x.shape = {4, -1};
  refused({"x", "negative"});
  call.result = nullptr;
  refused({"result", "null"});
  call.result = reinterpret_cast<Statistics*>(good.outputs.data() + 4);
  refused({"result", "aligned"});
  call.result = reinterpret_cast<Statistics*>(data.data());
  refused({"result", "overlaps", "x"});
  call.histogram.counts -= 1;
  refused({"histogram.counts", "overlaps", "result"});
  call.histogram.counts = nullptr;
  refused({"histogram.counts", "null"});
  for (const float saturation : {-1.0F, NAN}) {
    call.saturation = saturation;
    refused({"saturation"});
  }
  for (const int bins : {-1, 0, kMaxHistogramBins + 1}) {
    call.histogram.bins = bins;
    refused({"histogram.bins", std::to_string(bins)});
  }
  for (const float high : {0.0F, -1.0F, 1e-38F, 1e30F, INFINITY, NAN}) {
    call.histogram.low = -high;
    call.histogram.high = high;
    refused({"histogram.low", "histogram.high"});
  }
  call.workspace.bytes -= 1;
  const std::size_t allocations = allocation_count();
  const bool accepted = workspace_bytes(call) == 0 || statistics(call).ok();
  EXPECT_EQ(allocation_count(), allocations);
  EXPECT_FALSE(accepted);
  refused({"workspace", std::to_string(good.call.workspace.bytes)}, false);
  call.workspace.data = nullptr;
  refused({"workspace", "null"}, false);
  call.workspace.data = data.data();
  refused({"workspace", "overlaps"}, false);
  Statistics on_the_host;
  call.result = &on_the_host;
  refused({"result", "host"}, false);
  EXPECT_TRUE(same_bytes({good.outputs.download()}, {before}));
}

using Layers = std::vector<LayerStatistics>;

Layers series(Signal signal, const Values& sizes) {
  Layers layers;
  for (const double rms : sizes) {
    layers.push_back({std::to_string(layers.size()), signal, {.count = 100, .stddev = rms, .rms = rms}});
  }
  return layers;
}

Diagnosis diagnosis_of(const Layers& layers, const Thresholds& thresholds = {}) {
  Diagnosis diagnosis;
  EXPECT_TRUE(succeeded(diagnose(layers, diagnosis, thresholds)));
  return diagnosis;
}

std::string verdict(const Layers& layers, const Thresholds& thresholds = {}) {
  const Diagnosis diagnosis = diagnosis_of(layers, thresholds);
  return diagnosis.findings.empty() ? "healthy" : diagnosis.verdict;
}

TEST(Diagnosis, NamesTheFirstLayerInTheSignalsDirection) {
  EXPECT_EQ(verdict(series(Signal::activation, {1, 1e-3, 9e-4, 0})),
            "2: the activation vanishes (RMS 0.0009 is below 0.001)\n");
  EXPECT_EQ(verdict(series(Signal::activation, {1, 1000, 2000, 1e9})),
            "2: the activation explodes (RMS 2e+03 is above 1e+03)\n");
  EXPECT_EQ(verdict(series(Signal::gradient, {1e-3, 0.1, 10, 1000})),
            "1: the gradient vanishes (relative RMS 0.0001 is below 0.001)\n");
  EXPECT_EQ(verdict(series(Signal::gradient, {1, 1e-2, 1e-4, 1e-6, 0})),
            "1: the gradient explodes (relative RMS 1e+04 is above 1e+03)\n");
  EXPECT_EQ(verdict(series(Signal::gradient, {0, 0})), "1: the gradient vanishes (relative RMS 0 is below 0.001)\n");
  EXPECT_EQ(verdict(series(Signal::embedding, {0.02, 1})), "1: the embedding starts too large (RMS 1 is above 0.5)\n");
}

TEST(Diagnosis, ALayerOfNaNsIsNoRecovery) {
  const std::string text = verdict(series(Signal::activation, {1, 1e-10, kNaN}));
  EXPECT_TRUE(text.starts_with("1: the activation vanishes")) << text;
}

TEST(Diagnosis, ListsFindingsInTheOrderOfAStep) {
  Layers layers = series(Signal::activation, {1, 1, 1, 1, 1, 1});
  for (const int i : {0, 2}) layers[i].signal = Signal::gradient;
  for (const int i : {0, 2, 4, 5}) layers[i].statistics.nans = 7;
  layers[1].statistics.saturated_share = 0.5;
  layers[3].statistics.saturated_share = 0.6;
  const Diagnosis diagnosis = diagnosis_of(layers);
  EXPECT_EQ(diagnosis.verdict,
            "3: the activation saturates (saturated share 0.6 is above 0.5)\n"
            "4: the activation is not finite (7 NaN and 0 infinite of 100)\n"
            "2: the gradient is not finite (7 NaN and 0 infinite of 100)\n");
  ASSERT_EQ(diagnosis.findings.size(), 3U);
  EXPECT_EQ(diagnosis.findings[2].layer, 2U);
  EXPECT_EQ(diagnosis.findings[2].symptom, Symptom::not_finite);
}

TEST(Diagnosis, LeavesAHealthyNetworkAlone) {
  EXPECT_EQ(verdict({}), "healthy");
  EXPECT_EQ(verdict({{"an expert that got no token"}}), "healthy");
  EXPECT_EQ(verdict(series(Signal::activation, {0.02, 1, 0, 0.3, 1e-4, 30})), "healthy");
  EXPECT_EQ(verdict(series(Signal::embedding, {1e-4, 0.02, 0.25})), "healthy");
  for (const double scale : {1e-9, 1.0, 65536.0}) {
    EXPECT_EQ(verdict(series(Signal::gradient, {50 * scale, 0, 2 * scale, scale})), "healthy");
  }
}

TEST(Diagnosis, ThresholdsAreAdjustableAndChecked) {
  const Layers layers = series(Signal::activation, {1, 20});
  EXPECT_EQ(verdict(layers, {.max_activation = 10}), "1: the activation explodes (RMS 20 is above 10)\n");
  EXPECT_EQ(verdict(series(Signal::embedding, {1}), {.max_embedding = kInfinity}), "healthy");
  Diagnosis diagnosis;
  const auto kInvalid = StatusCode::invalid_argument;
  EXPECT_TRUE(failed(diagnose(layers, diagnosis, {.min_activation = 2000}), kInvalid, {"thresholds.min_activation"}));
  EXPECT_TRUE(failed(diagnose(layers, diagnosis, {.max_embedding = kNaN}), kInvalid, {"thresholds.max_embedding"}));
  EXPECT_TRUE(failed(diagnose({{"", static_cast<Signal>(9)}}, diagnosis), kInvalid, {"9"}));
  EXPECT_EQ(diagnosis.table, "");
}

// The softmax of normal logits.
Layers attention(int keys, bool causal, double logit_stddev) {
  Random random(keys);
  std::vector<float> probabilities;
  for (int query = 0; query < 256; ++query) {
    Values row(keys);
    double sum = 0;
    for (int key = 0; key <= (causal ? query % keys : keys - 1); ++key) {
      sum += row[key] = std::exp(logit_stddev * (random.noise() + random.noise() + random.noise()));
    }
    for (const double weight : row) probabilities.push_back(static_cast<float>(weight / sum));
  }
  return {{"0", Signal::attention, run_reference({.x = {probabilities.data(), DType::f32, {256, keys}}}).statistics}};
}

TEST(Diagnosis, TellsScaledAttentionFromUnscaled) {
  for (const int keys : {8, 64, 256}) {
    for (const bool causal : {false, true}) {
      EXPECT_EQ(verdict(attention(keys, causal, 1)), "healthy");
      // Heads of 128 without their 1 / sqrt(128).
      EXPECT_TRUE(verdict(attention(keys, causal, std::sqrt(128))).starts_with("0: the attention starts near one-hot"));
    }
  }
}

TEST(Diagnosis, TheTableLinesUpAndNamesStayText) {
  const Diagnosis diagnosis = diagnosis_of(
      {{"%s%n größe", Signal::activation, {10000, 0, 0, 1, 2500, 0, 0, 0.25, 1, 1.03, -3, 12.5, 0.25}},
       {"\x1b[2J\n\xc2\x9b\xff", Signal::gradient, {4, 3, 1, 0, 0, 0, 0, kNaN, kNaN, kNaN, kNaN, kNaN, kNaN}}});
  EXPECT_EQ(diagnosis.table,
            R"(layer                    signal      mean  std   rms  min   max   zero  saturated  nan  inf
%s%n größe               activation  0.25    1  1.03   -3  12.5  <0.1%        25%    0    0
\x1b[2J\x0a\xc2\x9b\xff  gradient       -    -     -    -     -      -          -    3    1  <- is not finite
)");
  EXPECT_TRUE(diagnosis.verdict.starts_with(R"(\x1b[2J\x0a\xc2\x9b\xff: the gradient)"));
}

TEST(Histograms, RenderForATerminal) {
  Counts counts{1, 0, 800, 400};
  const Histogram histogram{counts.data(), 4, 40000, 40002};
  EXPECT_EQ(render_histogram(histogram, {.nans = 200, .above = 3}, 8), R"(  40000  to  40000.5    1  #
40000.5  to    40001    0
  40001  to  40001.5  800  ########
40001.5  to    40002  400  ####
          >    40002    3  #
                 NaN  200  ##
)");
  EXPECT_EQ(render_sparkline(histogram), "▁ █▄");
  counts.assign(4, 0);
  EXPECT_EQ(render_sparkline(histogram), "    ");
  EXPECT_EQ(render_histogram({}, {}) + render_sparkline({}), "");
}

}  // namespace
}  // namespace addnorm::test
