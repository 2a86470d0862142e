// Rows as a looping kernel sees them: its threads walk along one row axis, and the others number the groups.
#pragma once

#include <cstdint>

#include "common/rows.hpp"

namespace addnorm::detail {

inline constexpr int kNoAxis = -1;

class WalkedRows {
 public:
  // With kNoAxis, each row is a group.
  WalkedRows(const Shape& shape, int axis)
      : shape_{shape[0], shape[1], shape[2], shape[3]}, axis_(axis), groups_(with_group_rows(1)) {}

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int axis() const { return axis_; }
  [[nodiscard]] const RowSpace& groups() const { return groups_; }
  [[nodiscard]] std::int64_t group_rows() const { return axis_ == kNoAxis ? 1 : shape_[axis_]; }
  [[nodiscard]] std::int64_t step(const View& view) const { return axis_ == kNoAxis ? 0 : view.strides[axis_]; }

  void bind(Operand& operand, const View& view) const {
    operand.slot = kUnstaged;
    if (!view) return;
    groups_.bind_columns(operand, view);
    if (axis_ != kNoAxis) [[likely]] {
      store(operand.step, step(view));
    }
    if (groups_.axes().rank > 0) [[unlikely]] {
      groups_.bind(operand.strides, view);
    }
  }

  // fp32 sums in the workspace, as a tensor like the call's but with `rows` rows to a group. A group's lie together.
  [[nodiscard]] View partials(char* data, std::int64_t rows, std::int64_t cols, std::int64_t row_bytes) const {
    View view{.name = "workspace", .data = data, .shape = with_group_rows(rows), .element_bytes = sizeof(float)};
    view.shape[kColAxis] = cols;
    view.strides[kColAxis] = sizeof(float);
    std::int64_t stride = row_bytes * (axis_ == kNoAxis ? 1 : rows);
    for (int axis = kColAxis - 1; axis >= 0; --axis) {
      view.strides[axis] = axis == axis_ ? row_bytes : stride;
      if (axis != axis_) stride *= shape_[axis];
    }
    return view;
  }

  // The same with `cols` values for each of the call's rows, and no gaps.
  [[nodiscard]] View partials(char* data, std::int64_t cols) const {
    return partials(data, group_rows(), cols, cols * std::int64_t{sizeof(float)});
  }

 private:
  [[nodiscard]] Shape with_group_rows(std::int64_t rows) const {
    const auto extent = [&](int axis) { return axis == axis_ ? rows : shape_[axis]; };
    return {extent(0), extent(1), extent(2), shape_[kColAxis]};
  }

  Shape shape_;
  int axis_;
  RowSpace groups_;
};

}  // namespace addnorm::detail
