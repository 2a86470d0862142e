// Plans the way of operands through a span's shared memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "common/memory.hpp"
#include "common/row_layout.hpp"
#include "common/rows.hpp"

namespace addnorm::detail {

// The leanest access that serves these operands on these rows. `main` is the type that sets the geometry.
template <std::size_t kStreams, std::size_t kParameters, std::size_t kStatistics = 0>
Access choose_access(DType main, const Shape& shape, int row_axes, const Views<kStreams>& streams,
                     const Views<kParameters>& parameters, const Views<kStatistics>& statistics) {
  constexpr std::int64_t kMostRows = 1 << 30;  // Leaves room to count past the last one.
  const std::int64_t cols = shape[kColAxis];
  std::int64_t strides = 0;  // These two gather the bits of all their terms.
  std::int64_t offsets = 0;
  const auto needs_general = [&](const View& view, DType other) {
    strides |= view.strides[0] | view.strides[1] | view.strides[2];
    offsets |= view.address() | cols * view.element_bytes;
    return !has_contiguous_rows(view, cols) || (view.dtype != main && view.dtype != other);
  };
  if (row_axes > 2 || row_count(shape) > kMostRows ||
      any_present(streams, [&](const View& view) { return needs_general(view, main); }) ||
      any_present(parameters, [&](const View& view) { return needs_general(view, DType::f32); })) {
    return Access::general;
  }
  const bool aligned = (offsets | strides) % kChunkBytes == 0;
  for_present(statistics, [&](const View& view) { strides |= view.strides[0] | view.strides[1] | view.strides[2]; });
  return !std::in_range<std::uint32_t>(strides) ? Access::general : aligned ? Access::aligned : Access::shifted;
}

// A shifted span may straddle one more chunk.
constexpr int slot_bytes(int cols, int element_bytes, Access access) {
  return cols * element_bytes + (access == Access::aligned ? 0 : kChunkBytes);
}

// Deals out the slots of one span.
class Slots {
 public:
  explicit Slots(const KernelChoice& kernel) : cols_(kernel.lanes * kernel.thread_cols), access_(kernel.access) {}

  // A slot for `fetched`. Unless the kernel is the aligned one, `passing` use it after that, and it is wide enough for
  // them too. It is kUnstaged if nothing needs it.
  template <std::size_t kCount = 0>
  int take(const View& fetched, const Views<kCount>& passing = {}) {
    int element_bytes = fetched.element_bytes;
    if (access_ != Access::aligned) {
      for_present(passing, [&](const View& view) { element_bytes = std::max(element_bytes, view.element_bytes); });
    }
    if (element_bytes == 0) return kUnstaged;
    return std::exchange(bytes_, bytes_ + slot_bytes(cols_, element_bytes, access_));
  }

  [[nodiscard]] int bytes() const { return bytes_; }

 private:
  int cols_;
  Access access_;
  int bytes_ = 0;
};

}  // namespace addnorm::detail
