// What the host tells a kernel about its quantised output. Plain data, shared by both sides.
#pragma once

#include "common/operand.hpp"

namespace addnorm::detail {

inline constexpr int kWholeRowLog2 = 31;

struct QuantizeArgs {
  Operand codes;   // Absent if there is no such output.
  Operand scale;   // A column for each group.
  int* amax;       // The bits of a float, which for magnitudes order like integers; or null.
  int group_log2;  // Of the columns that share a scale.
  bool given;
  bool power_of_two;
  double inverse_largest_code;
  float cap;
  float min_scale;

  [[nodiscard]] constexpr bool per_row() const { return !given && group_log2 == kWholeRowLog2; }
};

}  // namespace addnorm::detail
