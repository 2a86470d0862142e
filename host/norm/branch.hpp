// Plans what lies between x and the sum, for forward and backward alike.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "common/rng.hpp"
#include "common/rows.hpp"
#include "norm/check.hpp"
#include "norm/launch.hpp"

namespace addnorm::detail {

inline constexpr int kDraws = 1 << 16;

// How many of the draws drop their element. All of them only if that was asked for.
inline int dropped_draws(float dropout) {
  if (dropout <= 0) return 0;
  if (dropout >= 1) return kDraws;
  return std::min(static_cast<int>(std::lrint(dropout * kDraws)), kDraws - 1);
}

// Whether the gate has one value for a whole row, which kernels then load as a scalar.
inline bool has_row_gate(const BranchViews& v) { return v.gate && v.gate.strides[kColAxis] == 0; }

// The gate as one of choose_access()'s parameters.
inline const View& column_gate(const BranchViews& v) { return has_row_gate(v) ? kAbsent : v.gate; }

// Only the general kernel draws for a shard that starts inside a Philox group.
inline Access dropout_access(const BranchViews& v) { return v.rng.phase == 0 ? Access::aligned : Access::general; }

// All but the operands.
template <class Call>
void fill_branch_options(Branch& branch, Norm norm, const Call& call, const BranchViews& v, const RowSpace& rows) {
  const int dropped = dropped_draws(call.dropout);
  bind(branch.dropout.rng, call.rng, v.rng, rows);
  // The scale follows the probability that the threshold really has. With a scale of 0, any threshold drops all.
  branch.dropout.threshold = static_cast<std::uint32_t>(std::min(dropped, kDraws - 1)) * 0x10001;
  branch.dropout.scale = dropped == kDraws ? 0 : kDraws / static_cast<float>(kDraws - dropped);
  branch.residual_scale = call.residual_scale;
  branch.row_gate = has_row_gate(v);
  branch.normalizes = norm != Norm::none;
}

inline void fill_branch(Branch& branch, Norm norm, const NormForward& call, const BranchViews& v,
                        const RowSpace& rows) {
  rows.bind(branch.x_bias, v.x_bias);
  rows.bind(branch.gate, v.gate);
  fill_branch_options(branch, norm, call, v, rows);
}

}  // namespace addnorm::detail
