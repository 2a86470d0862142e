// From views to the row axes and operands that kernels index by.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/memory.hpp"
#include "common/operand.hpp"
#include "common/view.hpp"

namespace addnorm::detail {

// Granlund and Montgomery's method, for numerators of 63 and 31 bits.
inline Divisor make_divisor(std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(value);
  if ((divisor & (divisor - 1)) == 0) return {value, std::uint64_t{1} << 63, 1U << 31, std::countr_zero(divisor)};
  const int shift = static_cast<int>(std::bit_width(divisor));
  const auto quotient = static_cast<std::uint64_t>((__uint128_t{std::uint64_t{1} << (shift - 1)} << 64) / divisor);
  return {value, quotient + 1, static_cast<std::uint32_t>(quotient >> 32) + 1, shift};
}

// Merges neighbouring row axes that every view steps through evenly, so that a dense call divides no index.
// The inner axis takes the whole extent and the outer one becomes 1; the views' strides stay valid.
template <std::size_t kCount>
Shape collapse(Shape shape, const Views<kCount>& views) {
  const auto merge = [&](int outer, int inner) {
    if (shape[outer] == 1 || shape[inner] <= 1) return;
    std::int64_t uneven = 0;
    for_all(views, [&](const View& view) { uneven |= view.strides[outer] ^ view.strides[inner] * shape[inner]; });
    if (uneven != 0) return;
    shape[inner] *= shape[outer];
    shape[outer] = 1;
  };
  merge(1, 2);
  if (shape[1] == 1) {
    merge(0, 2);
  } else {
    merge(0, 1);
  }
  return shape;
}

// As one store, where an assignment makes one for each half.
inline void store(Stride& stride, std::int64_t bytes) {
  static_assert(std::endian::native == std::endian::little && sizeof stride == sizeof bytes);
  std::memcpy(static_cast<void*>(&stride), &bytes, sizeof bytes);
}

// The row axes of a shape that are longer than 1.
class RowSpace {
 public:
  explicit RowSpace(const Shape& shape) : cols_(shape[kColAxis]) {
    axes_.count = row_count(shape);
    if (axes_.count == 1) return;
    std::int64_t inner = 0;
    for (int axis = kColAxis - 1; axis >= 0; --axis) {
      if (shape[axis] <= 1) continue;
      if (axes_.rank > 0) axes_.inner[axes_.rank - 1] = make_divisor(inner);
      sources_[axes_.rank++] = axis;
      inner = shape[axis];
    }
  }

  [[nodiscard]] const Axes& axes() const { return axes_; }

  // These write in place, over zeros. To build a kernel's arguments elsewhere and copy them costs twice as much, as a
  // wide load of narrow stores has to wait for them to reach the cache.
  void bind(Axes& axes) const {
    axes.count = axes_.count;
    axes.rank = axes_.rank;
    if (axes_.rank > 1) axes.inner = axes_.inner;
  }

  void bind(Strides& strides, const View& view) const {
    const int rank = axes_.rank;
    for (int i = 0; i < kRowAxes && i < rank; ++i) store(strides[i], view.strides[sources_[i]]);
  }

  // All of a present operand that does not depend on the row axes.
  void bind_columns(Operand& operand, const View& view) const {
    const std::int64_t spare = view.end - view.begin - cols_ * view.element_bytes - 2 * kChunkBytes;
    operand.data = view.data;
    operand.inner_rows_start = reinterpret_cast<std::uintptr_t>(view.data) + kChunkBytes;
    if (view.gapless && spare > 0) operand.inner_rows_bytes = spare;
    store(operand.col_stride, cols_ == 1 ? view.element_bytes : view.strides[kColAxis]);
    operand.dtype = view.dtype;
  }

  void bind(Operand& operand, const View& view) const {
    operand.slot = kUnstaged;
    if (!view) return;
    bind_columns(operand, view);
    bind(operand.strides, view);
  }

  [[nodiscard]] Operand operand(const View& view) const {
    Operand result{};
    bind(result, view);
    return result;
  }

 private:
  Axes axes_{};
  std::array<int, kRowAxes> sources_{};  // Where each lies in the shape.
  std::int64_t cols_;
};

template <std::size_t kCount>
bool vary_along(const Views<kCount>& views, int axis) {
  std::int64_t strides = 0;
  for_all(views, [&](const View& view) { strides |= view.strides[axis]; });
  return strides != 0;
}

inline bool has_contiguous_rows(const View& view, std::int64_t cols) {
  if (view.strides[kColAxis] == view.element_bytes) [[likely]] {
    return true;
  }
  return cols == 1;
}

// Whether every row is contiguous and starts on a chunk.
inline bool has_aligned_rows(const View& view, std::int64_t cols) {
  const std::int64_t offsets = view.address() | view.strides[0] | view.strides[1] | view.strides[2];
  return offsets % kChunkBytes == 0 && has_contiguous_rows(view, cols);
}

}  // namespace addnorm::detail
