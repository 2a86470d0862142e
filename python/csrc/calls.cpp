// An operator for each call of the C++ API, with the same members. The caller provides the outputs.
#include <stdexcept>

#include "addnorm/addnorm.hpp"
#include "operator.hpp"
#include "run.hpp"

namespace addnorm::binding {
namespace {

void quantized_members(auto& m, Quantized& quantized) {
  m.output("codes", quantized.codes);
  m.output("scale", quantized.scale);
  scale_members(m, quantized);
  m.option("scaling", quantized.scaling);
  m.option("power_of_two", quantized.power_of_two);
}

void branch_gradient_members(auto& m, auto& call) {
  m.output("dx", call.dx);
  m.output("dresidual", call.dresidual);
  m.output("dx_bias", call.dx_bias);
  m.output("dgate", call.dgate);
  m.input("x", call.x);
  branch_members(m, call);
  m.option("dependent_launch", call.dependent_launch);
  m.option("accumulate", call.accumulate);
  m.option("sm_margin", call.sm_margin);
}

template <auto kKernels, auto kReference>
struct NormOp {
  NormForward call;

  void members(auto& m) {
    m.input("x", call.x);
    m.input("residual", call.residual);
    m.input("weight", call.weight);
    m.input("bias", call.bias);
    m.output("sum", call.sum);
    m.output("y", call.y);
    m.output("mean", call.mean);
    m.output("rstd", call.rstd);
    m.option("eps", call.eps);
    m.option("zero_centered_weight", call.zero_centered_weight);
    m.option("round_sum", call.rounding.sum);
    m.option("round_normalized", call.rounding.normalized);
    m.option("round_weighted", call.rounding.weighted);
    m.option("dependent_launch", call.dependent_launch);
    branch_members(m, call);
    quantized_members(m, call.quantized);
  }
  void run(Operands& operands) { run_call(operands, call, kKernels, kReference); }
};

template <auto kKernels, auto kReference>
struct NormBackwardOp {
  NormBackward call;

  void members(auto& m) {
    m.input("dy", call.dy);
    m.input("dsum", call.dsum);
    m.input("sum", call.sum);
    m.input("weight", call.weight);
    m.input("mean", call.mean);
    m.input("rstd", call.rstd);
    m.output("dweight", call.dweight);
    m.output("dbias", call.dbias);
    m.option("eps", call.eps);
    m.option("zero_centered_weight", call.zero_centered_weight);
    branch_gradient_members(m, call);
  }
  void run(Operands& operands) { run_call(operands, call, kKernels, kReference); }
};

struct AddOp {
  AddForward call;

  void members(auto& m) {
    m.input("x", call.x);
    m.input("residual", call.residual);
    m.output("sum", call.sum);
    m.option("dependent_launch", call.dependent_launch);
    branch_members(m, call);
  }
  void run(Operands& operands) { run_call(operands, call, residual_add, reference::residual_add); }
};

struct AddBackwardOp {
  AddBackward call;

  void members(auto& m) {
    m.input("dsum", call.dsum);
    branch_gradient_members(m, call);
  }
  void run(Operands& operands) { run_call(operands, call, residual_add_backward, reference::residual_add_backward); }
};

struct MaskOp {
  Tensor mask;
  float dropout = 0;
  Rng rng;

  void members(auto& m) {
    m.output("mask", mask);
    m.option("dropout", dropout);
    rng_members(m, rng);
  }
  void run(const Operands& operands) const {
    operands.run([&](Stream stream) { return dropout_mask(mask, dropout, rng, stream); },
                 [&] { return reference::dropout_mask(mask, dropout, rng); });
  }
};

void activation_members(auto& m, auto& call, bool& packed) {
  m.input("x", call.x);
  m.input("bias", call.bias);
  m.input("up", call.up);
  m.input("up_bias", call.up_bias);
  m.output("y", call.y);
  m.option("fn", call.fn);
  m.option("packed", packed);
  m.option("round_before_gate", call.round_before_gate);
  m.option("dependent_launch", call.dependent_launch);
}

struct ActivationOp {
  ActivationForward call;
  bool packed = false;

  void members(auto& m) {
    activation_members(m, call, packed);
    quantized_members(m, call.quantized);
  }
  void run(Operands& operands) {
    if (packed) unpack_all(call);
    run_call(operands, call, activation, reference::activation);
  }
};

struct ActivationBackwardOp {
  ActivationBackward call;
  bool packed = false;

  void members(auto& m) {
    m.input("dy", call.dy);
    activation_members(m, call, packed);
    m.output("dx", call.dx);
    m.output("dbias", call.dbias);
    m.output("dup", call.dup);
    m.output("dup_bias", call.dup_bias);
    m.option("accumulate", call.accumulate);
    m.option("sm_margin", call.sm_margin);
  }
  void run(Operands& operands) {
    if (packed) unpack_all(call);
    run_call(operands, call, activation_backward, reference::activation_backward);
  }
};

void config_members(auto& m, FfnConfig& config) {
  m.option("fn", config.fn);
  m.option("gating", config.gating);
  m.option("layout", config.layout);
  m.option("round_before_gate", config.round_before_gate);
  m.option("tf32", config.tf32);
}

struct FfnOp {
  FfnConfig config;
  FfnForward call;

  void members(auto& m) {
    m.input("x", call.x);
    m.input("weight1", call.weight1);
    m.input("bias1", call.bias1);
    m.input("weight2", call.weight2);
    m.input("bias2", call.bias2);
    m.input("up_weight", call.up_weight);
    m.input("up_bias", call.up_bias);
    m.output("y", call.y);
    m.output("pre_activation", call.pre_activation);
    config_members(m, config);
    m.option("dependent_launch", call.dependent_launch);
  }
  void run(Operands& operands) {
    complete(config, call.x, call.weight2);
    run_ffn(operands, config, call, ffn, reference::ffn);
  }
};

struct FfnBackwardOp {
  FfnConfig config;
  FfnBackward call;

  void members(auto& m) {
    m.input("dy", call.dy);
    m.input("x", call.x);
    m.input("weight1", call.weight1);
    m.input("weight2", call.weight2);
    m.input("up_weight", call.up_weight);
    m.input("pre_activation", call.pre_activation);
    m.output("dx", call.dx);
    m.output("dweight1", call.dweight1);
    m.output("dbias1", call.dbias1);
    m.output("dweight2", call.dweight2);
    m.output("dbias2", call.dbias2);
    m.output("dup_weight", call.dup_weight);
    m.output("dup_bias", call.dup_bias);
    config_members(m, config);
    m.option("accumulate", call.accumulate);
    m.option("accumulate_dx", call.accumulate_dx);
    m.option("dependent_launch", call.dependent_launch);
  }
  void run(Operands& operands) {
    if (!call.pre_activation.present) throw std::invalid_argument("pre_activation is required");
    complete(config, call.x, call.weight2);
    run_ffn(operands, config, call, ffn_backward, reference::ffn_backward);
  }
};

struct FillOp {
  Tensor tensor;
  init::Distribution distribution;
  Rng rng;
  bool dependent_launch = true;

  void members(auto& m) {
    m.output("tensor", tensor);
    m.option("kind", distribution.kind);
    m.option("mean", distribution.mean);
    m.option("std", distribution.std);
    m.option("low", distribution.low);
    m.option("high", distribution.high);
    rng_members(m, rng);
    m.option("dependent_launch", dependent_launch);
  }
  void run(const Operands& operands) const {
    operands.run([&](Stream stream) { return fill(tensor, distribution, rng, stream, dependent_launch); },
                 [&] { return reference::fill(tensor, distribution, rng); });
  }
};

struct StatisticsOp {
  StatisticsCall call;

  void members(auto& m) {
    m.input("x", call.x);
    m.result("result", call.result);
    m.counts("counts", call.histogram);
    m.option("low", call.histogram.low);
    m.option("high", call.histogram.high);
    m.option("saturation", call.saturation);
    m.option("dependent_launch", call.dependent_launch);
  }
  void run(Operands& operands) { run_call(operands, call, statistics, reference::statistics); }
};

const Operators kOperators([](Operators& operators) {
  operators.define<NormOp<layer_norm, reference::layer_norm>>("layer_norm");
  operators.define<NormOp<rms_norm, reference::rms_norm>>("rms_norm");
  operators.define<NormBackwardOp<layer_norm_backward, reference::layer_norm_backward>>("layer_norm_backward");
  operators.define<NormBackwardOp<rms_norm_backward, reference::rms_norm_backward>>("rms_norm_backward");
  operators.define<AddOp>("residual_add");
  operators.define<AddBackwardOp>("residual_add_backward");
  operators.define<MaskOp>("dropout_mask");
  operators.define<ActivationOp>("activation");
  operators.define<ActivationBackwardOp>("activation_backward");
  operators.define<FfnOp>("ffn");
  operators.define<FfnBackwardOp>("ffn_backward");
  operators.define<FillOp>("fill");
  operators.define<StatisticsOp>("statistics");
});

}  // namespace
}  // namespace addnorm::binding
