#include "common/rng.hpp"

#include <algorithm>
#include <bit>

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
Shape padded(const Dims& dims, std::int64_t filler) {
  Shape shape{filler, filler, filler, filler};
  std::copy_n(dims.values.begin(), dims.rank, shape.end() - dims.rank);
  return shape;
}

// For a part of this shape that starts at `origin` in the `whole`.
void number_groups(const Shape& shape, const Shape& whole, const Shape& origin, int group_cols, RngViews& views) {
  const int log2 = std::countr_zero(static_cast<unsigned>(group_cols));
  std::int64_t first = origin[kColAxis] >> log2;
  std::int64_t stride = (whole[kColAxis] + group_cols - 1) >> log2;
  for (int axis = kColAxis - 1; axis >= 0; stride *= whole[axis--]) {
    if (shape[axis] > 1) views.groups.strides[axis] = stride;
    first += origin[axis] * stride;
  }
  views.groups.name = "rng";
  views.groups.shape = shape;
  views.first_group = first;
  views.phase = static_cast<int>(origin[kColAxis] & (group_cols - 1));
}

}  // namespace

[[gnu::flatten]] Status describe(const Rng& rng, int group_cols, const Lead& lead, RngViews& views) {
  const Shape& shape = lead.view.shape;
  ADDNORM_TRY(describe_word("rng.device_seed", rng.device_seed, views.seed));
  ADDNORM_TRY(describe_word("rng.device_offset", rng.device_offset, views.offset));
  if (rng.global_shape.rank == 0 && rng.origin.rank == 0) {
    number_groups(shape, shape, {}, group_cols, views);
    return {};
  }
  ADDNORM_TRY(check_shard(rng, lead));
  number_groups(shape, padded(rng.global_shape, 1), padded(rng.origin, 0), group_cols, views);
  return {};
}

}  // namespace addnorm::detail
