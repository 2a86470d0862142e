// From the caller's Rng to what kernels read.
#pragma once

#include <cstdint>

#include "addnorm/rng.hpp"
#include "addnorm/status.hpp"
#include "common/rng_args.hpp"
#include "common/rows.hpp"
#include "common/view.hpp"

namespace addnorm::detail {

struct RngViews {
  // Absent or in memory. They are inputs, for check_memory() and check_reachable().
  View seed;
  View offset;
  // The Philox groups as an operand that has no bytes and whose strides count groups. collapse() must see it, because
  // a shard's rows need not be evenly spaced in the whole tensor.
  View groups;
  std::int64_t first_group = 0;
  int phase = 0;
};

// Checks that `lead`, which has its view, lies within the whole tensor. `group_cols` is a power of two. With one column
// to a group, the groups are row-major indices.
Status describe(const Rng& rng, int group_cols, const Lead& lead, RngViews& views);

inline void bind(RngArgs& args, const Rng& rng, const RngViews& views, const RowSpace& rows) {
  args.seed = rng.seed;
  args.offset = rng.offset;
  args.key_mask = scramble(rng.substream);
  args.device_seed = rng.device_seed;
  args.device_offset = rng.device_offset;
  args.first_group = views.first_group;
  rows.bind(args.strides, views.groups);
  args.phase = views.phase;
}

}  // namespace addnorm::detail
