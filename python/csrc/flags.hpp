// Each argument of an operator costs time, given or not. So those of results.cpp take their switches, enums and types
// in one integer, which _flags.py builds.
#pragma once

#include <cstdint>

#include "addnorm/tensor.hpp"

namespace addnorm::binding {

// Its bit.
enum class Switch : std::uint8_t {
  training,
  serial_launch,
  centered,
  zero_centered_weight,
  unrounded_sum,
  round_normalized,
  round_weighted,
  packed,
  round_before_gate,
  in_out,
  tf32,
  power_of_two,
  group_major
};

// The first of its three bits. A type is 1 more than its DType, or 0 for the default.
enum class Field : std::uint8_t {
  fn = 13,
  y_type = 16,
  sum_type = 19,
  codes_type = 22,
  scaling = 25,
  x_type = 28,
  residual_type = 31
};

struct Flags {
  static constexpr int kMarginBit = 34;

  std::int64_t bits = 0;

  [[nodiscard]] bool has(Switch which) const { return ((bits >> static_cast<int>(which)) & 1) != 0; }

  template <class T = int>
  [[nodiscard]] T get(Field field) const {
    return static_cast<T>((bits >> static_cast<int>(field)) & 7);
  }

  [[nodiscard]] DType type(Field field, DType usual) const {
    return get(field) == 0 ? usual : static_cast<DType>(get(field) - 1);
  }

  [[nodiscard]] int sm_margin() const { return static_cast<int>(bits >> kMarginBit); }
};

}  // namespace addnorm::binding
