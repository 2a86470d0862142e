// What the forward and backward plans share: the choice of kernel and the layout of shared memory.
#pragma once

#include <cstdint>

#include "common/row_layout.hpp"
#include "common/staging.hpp"
#include "norm/geometry.hpp"
#include "norm/launch.hpp"

namespace addnorm::detail {

// The leanest kernel in the catalog that serves this access and geometry.
KernelChoice choose_kernel(Catalog compiled, Access access, DType main, const Geometry& geometry);

// Two mailboxes and two inboxes.
constexpr int team_bytes(int spans) { return spans > 1 ? 16 + 2 * spans * 8 : 0; }

// A block of `teams` teams, each of whose spans needs `span_bytes` for its slots.
struct BlockLayout {
  RowLayout rows;
  LaunchShape shape;  // But for the number of blocks.

  BlockLayout(const Geometry& geometry, std::int64_t cols, int teams, int span_bytes);
};

inline NormSpec make_spec(Norm norm, float eps, std::int64_t cols) {
  return {.centered = norm == Norm::layer, .eps = eps, .inverse_cols = 1 / static_cast<float>(cols)};
}

}  // namespace addnorm::detail
