// What the operators in calls.cpp and results.cpp share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "addnorm/addnorm.hpp"
#include "operands.hpp"

namespace addnorm::binding {

void rng_members(auto& m, Rng& rng) {
  m.word("device_seed", rng.device_seed);
  m.form("dropout");
  m.word("device_offset", rng.device_offset);
  m.option("seed", rng.seed);
  m.option("offset", rng.offset);
  m.option("substream", rng.substream);
  m.option("global_shape", rng.global_shape);
  m.option("origin", rng.origin);
}

// What the norms and the add share, forward and backward. _add.py passes these by position.
void branch_members(auto& m, auto& call) {
  m.form("plain");
  m.input("x_bias", call.x_bias);
  m.input("gate", call.gate);
  m.form("gated");
  m.option("residual_scale", call.residual_scale);
  m.option("dropout", call.dropout);
  rng_members(m, call.rng);
}

void scale_members(auto& m, Quantized& quantized) {
  m.input("given_scale", quantized.scale);  // A schema cannot say that a tensor is written only sometimes.
  m.output("amax", quantized.amax);
  m.option("cap", quantized.cap);
  m.option("min_scale", quantized.min_scale);
}

template <class Call>
void run_call(Operands& operands, Call& call, Status (*kernels)(const Call&, Stream),
              Status (*reference)(const Call&)) {
  operands.run(
      [&](Stream stream) {
        if constexpr (requires { call.workspace; }) call.workspace = operands.workspace(workspace_bytes(call));
        return kernels(call, stream);
      },
      [&] { return reference(call); });
}

// Takes the type and the sizes from x and weight2. The call holds every other operand to them.
void complete(FfnConfig& config, const Tensor& input, const Tensor& weight2);

const FfnPlan& plan_for(const FfnConfig& config, Device device);

template <class Call>
void run_ffn(Operands& operands, FfnConfig& config, Call& call, Status (*kernels)(const FfnPlan&, const Call&, Stream),
             Status (*reference)(const FfnConfig&, const Call&)) {
  config.training = call.pre_activation.present;
  operands.run(
      [&](Stream stream) {
        const FfnPlan& plan = plan_for(config, operands.device());
        call.workspace = operands.workspace(workspace_bytes(plan, call));
        return kernels(plan, call, stream);
      },
      [&] { return reference(config, call); });
}

inline std::int64_t row_count(const Dims& shape) {
  std::int64_t rows = 1;
  for (int axis = 0; axis < std::min(shape.rank, kMaxRank) - 1; ++axis) rows *= shape[axis];
  return rows;
}

// With `packed`, x, bias and their gradients each hold the gate's half and then the up projection's.
inline void unpack(Tensor& gate, Tensor& up) {
  if (up.present) throw std::invalid_argument("packed is set, so the up projection must not be given as well");
  if (!gate.present) return;
  const Halves both = halves(gate);
  gate = both.first;
  up = both.second;
}

void unpack_all(auto& call) {
  unpack(call.x, call.up);
  unpack(call.bias, call.up_bias);
  if constexpr (requires { call.dx; }) {
    unpack(call.dx, call.dup);
    unpack(call.dbias, call.dup_bias);
  }
}

}  // namespace addnorm::binding
