#include "common/rng.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"
#include "common/errors.hpp"

namespace addnorm::detail {
namespace {

constexpr std::int64_t kMaxGlobalElements = std::int64_t{1} << 60;  // Keeps group numbers from wrapping.

Status describe_word(const char* name, const std::uint64_t* word, View& view) {
  if (word == nullptr) return {};
  if (reinterpret_cast<std::uintptr_t>(word) % sizeof *word != 0) {
    return {kInvalid, "%s is at %p, which is not aligned to 8 bytes", name, static_cast<const void*>(word)};
  }
  view = describe_bytes(name, const_cast<std::uint64_t*>(word), sizeof *word);
  view.writable = false;
  return {};
}

Status check_rank(const char* name, const Dims& dims, const Lead& lead) {
  if (dims.rank == 0 || dims.rank == lead.tensor.shape.rank) return {};
  return {
      kInvalid, "%s has %d axes; it must have %s's %d, or none", name, dims.rank, lead.name, lead.tensor.shape.rank};
}

Status check_shard(const Rng& rng, const Lead& lead) {
  ADDNORM_TRY(check_rank("rng.global_shape", rng.global_shape, lead));
  ADDNORM_TRY(check_rank("rng.origin", rng.origin, lead));
  if (rng.origin.rank > 0 && rng.global_shape.rank == 0) {
    return {kInvalid, "rng.origin is %s, which needs rng.global_shape too", to_text(rng.origin).data()};
  }
  std::int64_t elements = 1;  // Not counting an empty axis.
  for (int axis = 0; axis < rng.global_shape.rank; ++axis) {
    const std::int64_t extent = rng.global_shape[axis];
    if (extent < 0 || __builtin_mul_overflow(elements, std::max<std::int64_t>(extent, 1), &elements) ||
        elements > kMaxGlobalElements) {
      return {kInvalid, "rng.global_shape is %s; no extent may be negative, nor their product above 2^60",
              to_text(rng.global_shape).data()};
    }
    const std::int64_t first = rng.origin.rank > 0 ? rng.origin[axis] : 0;
    if (first < 0 || first > extent - lead.tensor.shape[axis]) {
      return {kInvalid,
              "%s has shape %s, which at rng.origin %s does not lie within rng.global_shape %s",
              lead.name,
              to_text(lead.tensor.shape).data(),
              to_text(rng.origin).data(),
              to_text(rng.global_shape).data()};
    }
  }
  return {};
}

// As a Shape has it.
std::int64_t padded(const Dims& dims, int axis, std::int64_t filler) {
  const int own = axis - (kMaxRank - dims.rank);
  return own < 0 ? filler : dims[own];
}

}  // namespace

[[gnu::flatten]] Status describe(const Rng& rng, int group_cols, const Lead& lead, RngViews& views) {
  ADDNORM_TRY(describe_word("rng.device_seed", rng.device_seed, views.seed));
  ADDNORM_TRY(describe_word("rng.device_offset", rng.device_offset, views.offset));
  ADDNORM_TRY(check_shard(rng, lead));

  const Dims& whole = rng.global_shape.rank > 0 ? rng.global_shape : lead.tensor.shape;
  const std::int64_t first_col = padded(rng.origin, kColAxis, 0);
  View& groups = views.groups;
  groups.name = "rng";
  groups.shape[kColAxis] = padded(lead.tensor.shape, kColAxis, 1);
  views.first_group = floor_div<std::int64_t>(first_col, group_cols);
  views.phase = static_cast<int>(first_col - views.first_group * group_cols);
  auto stride = ceil_div<std::int64_t>(padded(whole, kColAxis, 1), group_cols);
  for (int axis = kColAxis - 1; axis >= 0; stride *= padded(whole, axis--, 1)) {
    groups.shape[axis] = padded(lead.tensor.shape, axis, 1);
    groups.strides[axis] = groups.shape[axis] > 1 ? stride : 0;
    views.first_group += padded(rng.origin, axis, 0) * stride;
  }
  return {};
}

}  // namespace addnorm::detail
