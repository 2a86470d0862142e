// How a row's columns are dealt to threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "addnorm/tensor.hpp"
#include "common/device.hpp"
#include "norm/catalog.hpp"

namespace addnorm::detail {

enum class Direction : std::uint8_t { forward, backward };

// Backward's geometries leave each column this much shared memory: sum, dy, dsum and weight, in fp32.
inline constexpr int kBackwardColBytes = 16;

constexpr int widest_cols(Direction direction, Access access = Access::general) {
  return direction == Direction::forward ? widest_forward_cols(access) : kWidestBackwardCols;
}

// It fixes the order of every row sum, and so a row's bits: it may depend on the width, the type and the GPU, and on
// nothing else.
struct Geometry {
  int thread_cols = 0;  // Columns that a thread holds at once.
  int threads = 0;      // Threads per row in one block: 4, 8, 16, or whole warps.
  int cluster = 1;      // Blocks per row.

  // A wider row is streamed, one tile after another.
  [[nodiscard]] int tile_cols() const { return thread_cols * threads * cluster; }
  // Wide threads cannot stream, so for a row that they do not hold, they give way to full ones.
  [[nodiscard]] Geometry able_to_stream(std::int64_t cols) const {
    return {cols > tile_cols() ? std::min(thread_cols, kFullThreadCols) : thread_cols, threads, cluster};
  }
  bool operator==(const Geometry&) const = default;
};

// The fewest threads that hold the row, or one of the fewest equal tiles if the device's blocks cannot.
Geometry fit_geometry(Direction direction, std::int64_t cols, int thread_cols, int cluster, const Device& device);

// By rule. `dtype` is that of y in forward and of dy in backward.
Geometry default_geometry(Direction direction, DType dtype, std::int64_t cols, const Device& device);

// From the tuning table, or else the default.
Geometry choose_geometry(Direction direction, DType dtype, std::int64_t cols, const Device& device);

// Without a norm, a row is cut into equal tiles that have nothing to do with each other.
Geometry tile_geometry(Direction direction, DType dtype, std::int64_t cols, const Device& device);

// Every geometry worth timing for this width, the chosen one among them.
std::vector<Geometry> candidate_geometries(Direction direction, DType dtype, std::int64_t cols, const Device& device);

}  // namespace addnorm::detail
