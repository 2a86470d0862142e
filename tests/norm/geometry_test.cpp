// Every kernel and every way of dealing a row to threads, against the reference.
#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "norm/harness.hpp"

namespace addnorm::test {
namespace {

using detail::Direction;

void verify_one_way(Direction direction, const Case& spec) {
  direction == Direction::forward ? verify(forward(spec)) : verify(backward(spec));
}

// Each kernel that serves this direction: all types, norms and variants, and each count of columns in a thread.
void verify_kernels(Direction direction, int threads, int cluster, std::int64_t rows, double tiles) {
  for (int thread_cols = 8; thread_cols <= widest_cols(direction); thread_cols += 8) {
    const Geometry geometry{thread_cols, threads, cluster};
    const auto cols = static_cast<std::int64_t>(tiles * geometry.tile_cols() / 8) * 8;
    for (const DType dtype : kDTypes) {
      if (thread_cols > 32 && dtype == DType::f32) continue;
      for (const Norm norm : kNorms) {
        Case spec{.norm = norm, .dtype = dtype, .shape = {rows, cols}, .geometry = geometry};
        spec.statistics = (thread_cols == 16) == (norm == Norm::layer);
        for (Case& variant : variants(spec)) {
          if (variant.layout.shift != 0) variant.shape[1] -= thread_cols / 4 - 1;
          verify_one_way(direction, variant);
        }
      }
    }
  }
}

class Geometries : public testing::TestWithParam<Direction> {};

INSTANTIATE_TEST_SUITE_P(, Geometries, testing::Values(Direction::forward, Direction::backward),
                         [](const auto& test) { return test.param == Direction::forward ? "Forward" : "Backward"; });

TEST_P(Geometries, RowsThatShareAWarp) {
  for (const int threads : {4, 8, 16}) verify_kernels(GetParam(), threads, 1, 32 / threads + 3, 0.9);
}

TEST_P(Geometries, OneWarpPerRow) { verify_kernels(GetParam(), 32, 1, 5, 1); }
TEST_P(Geometries, SeveralWarpsPerRow) { verify_kernels(GetParam(), 96, 1, 3, 0.9); }
TEST_P(Geometries, ClusterPerRow) { verify_kernels(GetParam(), 32, cluster_of(2), 3, 0.9); }
TEST_P(Geometries, StreamedRows) { verify_kernels(GetParam(), 32, 1, 3, 2.3); }
TEST_P(Geometries, StreamedRowsOnAClusterOfSeveralWarps) { verify_kernels(GetParam(), 64, cluster_of(2), 2, 1.2); }

TEST_P(Geometries, EveryThreadCountAndClusterSizeAroundItsTile) {
  const auto widest = [&](int thread_cols, int cluster) {
    return detail::fit_geometry(GetParam(), 1 << 30, thread_cols, cluster, device());
  };
  std::vector<Geometry> geometries{widest(16, 1), widest(24, 1), widest(32, 1), widest(8, cluster_of(8))};
  for (int threads = 4; threads <= widest(8, 1).threads; threads += std::min(threads, 32)) {
    geometries.push_back({8, threads, 1});
  }
  for (const int blocks : {2, 4, 8}) geometries.push_back({8, 32, cluster_of(blocks)});
  for (const Geometry& geometry : geometries) {
    const int tile = geometry.tile_cols();
    // A single column leaves all but one thread with nothing to do.
    for (const int cols : {1, tile - 1, tile, tile + 1, 2 * tile}) {
      if (cols > tile && geometry.threads < 32) continue;
      verify_one_way(GetParam(), {.shape = {3, cols}, .geometry = geometry});
    }
  }
}

TEST_P(Geometries, EveryCandidateOfTheTuner) {
  for (const int cols : {40, 1000, 4096}) {
    for (const Geometry& geometry : candidate_geometries(GetParam(), DType::bf16, cols, device())) {
      verify_one_way(GetParam(), {.shape = {3, cols}, .geometry = geometry});
    }
  }
}

// The widths after which the planner changes its choice. Odd widths have choices of their own, so a width is compared
// with the next of its kind.
std::vector<std::pair<std::int64_t, std::int64_t>> thresholds(Direction direction, DType dtype) {
  const detail::Device gpu = device();
  const auto choice = [&](std::int64_t cols) {
    const Geometry geometry = choose_geometry(direction, dtype, cols, gpu);
    return std::pair{geometry, cols > geometry.tile_cols()};
  };
  // Past the largest tile there is, every row streams.
  constexpr std::int64_t kLargestTile = 32 * 512 * 8;
  std::vector<std::pair<std::int64_t, std::int64_t>> sides;
  for (std::int64_t cols = 8; cols <= kLargestTile; cols += 8) {
    if (choice(cols) != choice(cols + 8)) sides.emplace_back(cols, cols + 8);
    if (choice(cols - 1) != choice(cols + 1)) sides.emplace_back(cols - 1, cols + 1);
  }
  return sides;
}

// Types that agree on a threshold take turns at it.
TEST_P(Geometries, BothSidesOfEveryThreshold) {
  std::map<std::pair<std::int64_t, std::int64_t>, std::vector<DType>> types_by_threshold;
  for (const DType dtype : kDTypes) {
    for (const auto& sides : thresholds(GetParam(), dtype)) types_by_threshold[sides].push_back(dtype);
  }
  EXPECT_GT(types_by_threshold.size(), 8U);
  std::size_t turn = 0;
  for (const auto& [sides, dtypes] : types_by_threshold) {
    ++turn;
    for (const std::int64_t cols : {sides.first, sides.second}) {
      verify_one_way(
          GetParam(),
          {.norm = kNorms[turn % 2], .dtype = dtypes[turn % dtypes.size()], .shape = {cols > 4096 ? 1 : 3, cols}});
    }
  }
}

// A backward block takes as many rows at a time as it has threads for, and prefetches several such rounds.
TEST(PersistentBlocks, WrapTheirPrefetchRing) {
  const std::vector<Geometry> geometries{{8, 4, 1},   {16, 16, 1},  {8, 32, 1},
                                         {24, 64, 1}, {32, 160, 1}, {8, 32, cluster_of(2)}};
  for (const Geometry& geometry : geometries) {
    for (const bool statistics : {true, false}) {
      const int round_rows =
          detail::backward_block_threads(detail::Access::aligned, geometry.thread_cols) / geometry.threads;
      const Case spec{.dtype = statistics ? DType::bf16 : DType::f32,
                      .shape = {(detail::kMaxStages + 2) * round_rows + 3, geometry.tile_cols() - 8},
                      .statistics = statistics,
                      .sm_margin = margin_leaving(geometry.cluster),
                      .geometry = geometry};
      for (const Case& variant : variants(spec)) verify(backward(variant));
    }
  }
}

TEST(PersistentBlocks, OfWideThreadsWrapTheirRingToo) {
  for (const int cols : {131, 1027}) {
    const int round_rows =
        detail::kMaxBackwardTeamThreads / choose_geometry(Direction::backward, DType::bf16, cols, device()).threads;
    const Case spec{.dtype = DType::bf16,
                    .shape = {(detail::kMaxStages + 2) * round_rows + 3, cols},
                    .sm_margin = margin_leaving(1)};
    for (const Case& variant : variants(spec)) verify(backward(variant));
  }
}

TEST(PersistentBlocks, StreamManyRowsEach) {
  for (const Case& variant : variants({.shape = {70, 600}, .sm_margin = margin_leaving(2), .geometry = {{8, 32, 1}}})) {
    verify(backward(variant));
  }
}

}  // namespace
}  // namespace addnorm::test
