#include "norm/layout.hpp"

#include <algorithm>
#include <bit>

#include "common/arithmetic.hpp"

namespace addnorm::detail {

KernelChoice choose_kernel(Catalog compiled, Access access, DType main, const Geometry& geometry) {
  KernelChoice kernel{access, main, std::min(geometry.threads, kWarpSize), geometry.thread_cols};
  // Shared memory was sized for no more.
  const int most_cols = geometry.thread_cols > kFullThreadCols ? kWidestForwardCols : kFullThreadCols;
  while (!compiled(kernel) && (kernel.thread_cols < most_cols || kernel.access != Access::general)) {
    if (kernel.thread_cols < most_cols) {
      kernel.thread_cols += kThreadColsStep;
    } else {
      kernel.access = kernel.access == Access::aligned ? Access::shifted : Access::general;
      kernel.thread_cols = geometry.thread_cols;
    }
  }
  return kernel;
}

BlockLayout::BlockLayout(const Geometry& geometry, std::int64_t cols, int teams, int span_bytes) {
  const int lanes = std::min(geometry.threads, kWarpSize);
  const int warps = ceil_div(geometry.threads, kWarpSize);
  // Eight lanes' chunks cover the banks once. Narrower spans lie an odd number of their widths apart, so as not to
  // clash.
  if (lanes < 8) span_bytes = (ceil_div(span_bytes, lanes * kChunkBytes) | 1) * lanes * kChunkBytes;
  rows = {.cols = static_cast<int>(cols),
          .span_cols = lanes * geometry.thread_cols,
          .tile_cols = geometry.tile_cols(),
          .warps = warps,
          .cluster_log2 = std::countr_zero(static_cast<unsigned>(geometry.cluster)),
          .team_bytes = team_bytes(warps * geometry.cluster),
          .span_bytes = span_bytes};
  rows.staging_start = round_up(teams * rows.team_bytes, 128);
  shape = {.threads_x = geometry.threads,
           .threads_y = teams,
           .cluster = geometry.cluster,
           .shared_bytes = rows.staging_start + teams * warps * span_bytes};
}

}  // namespace addnorm::detail
