// Every threshold here is reasoned from counts, not measured. Measurements go into tuning.inc.
#include "norm/geometry.hpp"

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "common/arithmetic.hpp"
#include "norm/layout.hpp"

namespace addnorm::detail {
namespace {

constexpr int kMaxCluster = 8;  // The most that every GPU with clusters allows.

struct Tuned {
  int arch;
  Direction direction;
  int element_bytes;
  std::int64_t first_cols;
  std::int64_t last_cols;
  int thread_cols;
  int cluster;
};

const std::initializer_list<Tuned> kTuned{
#include "norm/tuning.inc"
};

// Whether threads with so few columns have an aligned kernel of their own.
bool has_kernel(const Geometry& geometry) {
  return has_plain_kernel({Access::aligned, DType::f32, std::min(geometry.threads, kWarpSize), geometry.thread_cols});
}

// Shared memory must do for fp32 streams in the general kernel, so that no operand has a say in the geometry.
int most_threads(Direction direction, int thread_cols, const Device& device) {
  const bool forward = direction == Direction::forward;
  const bool wide = thread_cols > kFullThreadCols;
  const int span_cols = kWarpSize * (wide ? widest_cols(direction) : kFullThreadCols);
  const int warp_bytes = (forward ? 2 : kBackwardColBytes / 4) * slot_bytes(span_cols, sizeof(float), Access::general);
  const int room = device.shared_bytes - team_bytes(kMaxTeamThreads / kWarpSize * kMaxCluster);
  const int most = wide ? kMaxWideTeamThreads : forward ? kMaxTeamThreads : kMaxBackwardTeamThreads;
  return std::min(most, room / warp_bytes * kWarpSize);
}

int default_cluster(Direction direction, DType dtype, std::int64_t cols, const Device& device) {
  if (!device.has_clusters()) return 1;
  // Forward wants two blocks on an SM, so that one loads while the other stores.
  const int wanted_threads = direction == Direction::forward && dtype != DType::f32 ? 384 : 256;
  const int block_cols = std::min(wanted_threads, most_threads(direction, kFullThreadCols, device)) * kFullThreadCols;
  int cluster = 1;
  while (cluster < kMaxCluster && cols > std::int64_t{cluster} * block_cols) cluster *= 2;
  return cluster;
}

// A thread's addresses and row sums cost as much as so many columns.
constexpr int kOverhead = 20;
constexpr int kShiftedOverhead = 30;

// The most columns' worth of work for each real column that keeps a 16-bit LayerNorm within 5 instructions a byte,
// from the counts of forward without a residual, and of backward on misaligned rows.
constexpr double kMostForwardWork = 1.87;
constexpr double kMostBackwardWork = 2.19;

bool is_too_empty(Direction direction, const Geometry& geometry, std::int64_t cols) {
  const double work = geometry.threads * geometry.cluster * (geometry.thread_cols + kOverhead);
  return work > (direction == Direction::forward ? kMostForwardWork : kMostBackwardWork) * static_cast<double>(cols);
}

// An SM's time per row, up to a factor.
double cost(Direction direction, const Geometry& geometry, int overhead) {
  if (direction == Direction::forward) return geometry.threads * (geometry.thread_cols + overhead);
  // Backward has one block, whose warps take turns on four schedulers and wait about as long again for the sums.
  const int teams = backward_block_threads(Access::aligned, geometry.thread_cols) / geometry.threads;
  const int turns = ceil_div(teams * geometry.threads, 4 * kWarpSize);
  return (turns * (geometry.thread_cols + overhead) + overhead) / static_cast<double>(teams);
}

Geometry fit(Direction direction, std::int64_t cols, int thread_cols, int cluster, const Device& device) {
  const auto most = static_cast<unsigned>(most_threads(direction, thread_cols, device));
  unsigned threads = ceil_div(static_cast<unsigned>(cols), static_cast<unsigned>(thread_cols * cluster));
  if (threads > most) threads = ceil_div(threads, ceil_div(threads, std::min<unsigned>(most, kMaxStreamingThreads)));
  threads = threads < kWarpSize && cluster == 1 ? std::max<unsigned>(kFewestLanes, std::bit_ceil(threads))
                                                : round_up<unsigned>(threads, kWarpSize);
  return {thread_cols, static_cast<int>(threads), cluster};
}

}  // namespace

[[gnu::flatten]] Geometry default_geometry(Direction direction, DType dtype, std::int64_t cols, const Device& device) {
  const int cluster = default_cluster(direction, dtype, cols, device);
  const bool halves = dtype != DType::f32;
  const bool always_shifted = halves && cols % kThreadColsStep != 0;
  const int overhead = always_shifted ? kShiftedOverhead : kOverhead;
  Geometry best = fit(direction, cols, kFullThreadCols, cluster, device);
  const auto consider = [&](int thread_cols) {
    const Geometry geometry = fit(direction, cols, thread_cols, cluster, device);
    if (geometry.tile_cols() < cols || !has_kernel(geometry)) return;
    if (best.tile_cols() < cols || cost(direction, geometry, overhead) < cost(direction, best, overhead)) {
      best = geometry;
    }
  };
  consider(24);
  if (cols <= kFewestLanes * 16) consider(16);
  // A call on few rows is quicker on narrow threads, so wide ones are tried only where bulk work needs them.
  if (always_shifted) {
    consider(widest_cols(direction, Access::shifted));
  } else if (halves && is_too_empty(direction, best, cols)) {
    for (int wide = kFullThreadCols + kThreadColsStep; wide <= widest_cols(direction); wide += kThreadColsStep) {
      consider(wide);
    }
  }
  return best;
}

Geometry fit_geometry(Direction direction, std::int64_t cols, int thread_cols, int cluster, const Device& device) {
  return fit(direction, cols, thread_cols, cluster, device);
}

Geometry choose_geometry(Direction direction, DType dtype, std::int64_t cols, const Device& device) {
  for (const Tuned& tuned : kTuned) {
    if (tuned.arch == device.arch && tuned.direction == direction && tuned.element_bytes == size_of(dtype) &&
        tuned.first_cols <= cols && cols <= tuned.last_cols) {
      return fit_geometry(direction, cols, tuned.thread_cols, tuned.cluster, device).able_to_stream(cols);
    }
  }
  return default_geometry(direction, dtype, cols, device);
}

Geometry tile_geometry(Direction direction, DType dtype, std::int64_t cols, const Device& device) {
  constexpr std::int64_t kMostCols = 4096;
  Device without_clusters = device;
  without_clusters.arch = 0;
  const std::int64_t tile = ceil_div(cols, ceil_div(cols, kMostCols));
  // A tile is whole chunks if the row is.
  return default_geometry(direction, dtype,
                          cols % kThreadColsStep != 0 ? tile : round_up<std::int64_t>(tile, kThreadColsStep),
                          without_clusters);
}

std::vector<Geometry> candidate_geometries(Direction direction, DType dtype, std::int64_t cols, const Device& device) {
  const Geometry chosen = choose_geometry(direction, dtype, cols, device);
  std::vector<Geometry> candidates{chosen};
  const int most_cols = dtype == DType::f32 ? kFullThreadCols : widest_cols(direction);
  for (int cluster = 1; cluster <= (device.has_clusters() ? kMaxCluster : 1); cluster *= 2) {
    for (int thread_cols = kThreadColsStep; thread_cols <= most_cols; thread_cols += kThreadColsStep) {
      const Geometry geometry = fit_geometry(direction, cols, thread_cols, cluster, device);
      const bool streams_needlessly =
          geometry.tile_cols() < cols && (chosen.tile_cols() >= cols || thread_cols > kFullThreadCols);
      const bool mostly_padding = geometry.tile_cols() >= 2 * cols;
      if (geometry != chosen && has_kernel(geometry) && !streams_needlessly && !mostly_padding)
        candidates.push_back(geometry);
    }
  }
  return candidates;
}

}  // namespace addnorm::detail
