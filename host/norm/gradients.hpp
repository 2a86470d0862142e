// Sorts a backward call's gradients by how each is finished, and picks the axis that threads sum along.
#pragma once

#include <array>
#include <cstdint>

#include "common/walk.hpp"
#include "norm/branch.hpp"
#include "norm/check.hpp"

namespace addnorm::detail {

inline bool dresidual_is_dx(const NormBackward& call, const BackwardViews& v) {
  return !v.gate && dropped_draws(call.dropout) == 0 && (!v.dresidual || call.residual_scale == 1);
}

// A view that does not apply is kAbsent.
struct Gradients {
  // Each parameter's is one of: full-size, so that it leaves with each row; or summed over rows by the last kernel.
  enum Parameter { weight, bias, x_bias, gate, kParameters };
  std::array<const View*, kParameters> full;
  std::array<const View*, kParameters> summed;
  const View* row_dgate;  // Summed over the columns first.
  const View* full_dresidual;
  const View* summed_dresidual;

  explicit Gradients(const BackwardViews& v)
      : row_dgate(only_if(v.dgate && v.dgate.shape[kColAxis] == 1, v.dgate)),
        full_dresidual(only_if(v.dresidual && equal(v.dresidual.shape, v.dy.shape), v.dresidual)),
        summed_dresidual(only_if(!*full_dresidual, v.dresidual)) {
    const auto sort = [&](Parameter parameter, const View& gradient) {
      // A single row's count as summed, which spares it the general kernel.
      const bool is_full = gradient && equal(gradient.shape, v.dy.shape) && row_count(v.dy.shape) > 1;
      full[parameter] = only_if(is_full, gradient);
      summed[parameter] = only_if(!is_full, gradient);
    };
    sort(weight, v.dweight);
    sort(bias, v.dbias);
    sort(x_bias, v.dx_bias);
    sort(gate, *only_if(!*row_dgate, v.dgate));
  }

 private:
  static const View* only_if(bool condition, const View& view) { return condition ? &view : &kAbsent; }
};

// Picks the axis that a thread walks, adding up as it goes. Every summed gradient must sum over it. A long one is best,
// and better still if the parameters stay the same on it.
inline WalkedRows choose_walk(const Shape& shape, const Gradients& gradients, const Views<3>& parameters) {
  int walk = kNoAxis;
  std::int64_t best = 0;
  for (int axis = 0; axis < kColAxis; ++axis) {
    if (shape[axis] == 1 || vary_along(gradients.summed, axis)) continue;
    const std::int64_t merit = shape[axis] * (shape[axis] >= 16 && !vary_along(parameters, axis) ? 1024 : 1);
    if (merit < best) continue;
    walk = axis;
    best = merit;
  }
  return {shape, walk};
}

}  // namespace addnorm::detail
