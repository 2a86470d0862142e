// The planner is a pure function, so it can be asked about GPUs that are not here.
#include <algorithm>

#include "norm/harness.hpp"

namespace addnorm::test {
namespace {

using detail::Device;
using detail::Direction;

constexpr Device kA100{.id = 0, .arch = 80, .sms = 108, .shared_bytes = 163 << 10};
constexpr Device kAda{.id = 0, .arch = 89, .sms = 128, .shared_bytes = 99 << 10};
constexpr Device kH100{.id = 0, .arch = 90, .sms = 132, .shared_bytes = 227 << 10};
constexpr Device kRtx5090{.id = 0, .arch = 120, .sms = 170, .shared_bytes = 99 << 10};

struct Question {
  Direction direction;
  DType dtype;
  std::int64_t cols;
  Device device;

  [[nodiscard]] Geometry chosen() const { return choose_geometry(direction, dtype, cols, device); }
};

std::ostream& operator<<(std::ostream& out, const Question& question) {
  return out << (question.direction == Direction::forward ? "forward, " : "backward, ") << question.dtype << ", "
             << question.cols << " columns, sm_" << question.device.arch;
}

std::vector<Question> questions() {
  std::vector<std::int64_t> widths{65'536, 0x7fffffff};
  for (std::int64_t cols = 1; cols < (1 << 25); cols += 1 + cols / 32) widths.push_back(cols);
  std::vector<Question> all;
  for (const Device& gpu : {kA100, kAda, kH100, kRtx5090}) {
    for (const Direction direction : {Direction::forward, Direction::backward}) {
      for (const DType dtype : kDTypes) {
        for (const std::int64_t cols : widths) all.push_back({direction, dtype, cols, gpu});
      }
    }
  }
  return all;
}

bool within_limits(const Geometry& geometry, const Question& question) {
  const auto [thread_cols, threads, cluster] = geometry;
  const int most_threads =
      question.direction == Direction::forward ? detail::kMaxTeamThreads : detail::kMaxBackwardTeamThreads;
  const bool may_be_wide = question.dtype != DType::f32 && geometry.tile_cols() >= question.cols && threads <= 256;
  const bool compiled =
      thread_cols > 0 && thread_cols % 8 == 0 && thread_cols <= (may_be_wide ? widest_cols(question.direction) : 32);
  const bool whole_warps = threads > 0 && threads % 32 == 0 && threads <= most_threads;
  const bool part_of_a_warp =
      threads >= 4 && 32 % threads == 0 && cluster == 1 && geometry.tile_cols() >= question.cols;
  const bool launchable = cluster == 1 || (cluster > 0 && 8 % cluster == 0 && question.device.arch >= 90);
  return compiled && (whole_warps || part_of_a_warp) && launchable;
}

TEST(Planner, OffersOnlyWhatTheKernelsAndTheGpuCanRun) {
  for (const Question& question : questions()) {
    const std::vector<Geometry> candidates =
        candidate_geometries(question.direction, question.dtype, question.cols, question.device);
    ASSERT_EQ(std::ranges::count(candidates, question.chosen()), 1) << question;
    for (const Geometry& geometry : candidates) ASSERT_TRUE(within_limits(geometry, question)) << question;
  }
}

TEST(Planner, FillsHalfOfEveryTileButTheSmallest) {
  for (const Question& question : questions()) {
    const int smallest_tile = choose_geometry(question.direction, question.dtype, 1, question.device).tile_cols();
    ASSERT_LE(question.chosen().tile_cols(), std::max<std::int64_t>(2 * question.cols, smallest_tile)) << question;
  }
}

TEST(Planner, ReadsRowsOfUpTo65536ColumnsOnceOnHopper) {
  for (const Question& question : questions()) {
    if (question.device.arch != 90 || question.cols > 65'536) continue;
    ASSERT_GE(question.chosen().tile_cols(), question.cols) << question;
  }
}

// A thread costs much the same however few columns it holds.
TEST(Planner, GivesEach16BitThreadEnoughColumns) {
  for (const Question& question : questions()) {
    if (question.dtype == DType::f32 || question.cols < 96) continue;
    const Geometry geometry = question.chosen();
    const int enough = question.direction == Direction::forward ? 23 : 20;
    ASSERT_GE(question.cols, enough * geometry.threads * geometry.cluster) << question;
  }
}

// With few rows, a call takes as long as one thread does.
TEST(Planner, KeepsThreadsNarrowWhereTheyAreFull) {
  for (const std::int64_t cols : {768, 1024, 1536, 2048, 2880, 3072, 3584, 4096, 5120, 7168, 8192}) {
    EXPECT_LE(choose_geometry(Direction::forward, DType::bf16, cols, kH100).thread_cols, 32) << cols;
  }
}

// Else two cards of one kind, or a slice of one, would give different bits.
TEST(Planner, IgnoresTheDevicesNumberAndSmCount) {
  for (const Question& question : questions()) {
    Question other = question;
    other.device.id = 3;
    other.device.sms = 14;
    ASSERT_TRUE(other.chosen() == question.chosen()) << question;
  }
}

}  // namespace
}  // namespace addnorm::test
