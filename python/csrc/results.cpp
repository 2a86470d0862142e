// The operators behind addnorm's functions. They allocate their results, which is quicker here than in Python.
// The Python modules that call them repeat the rules for the results' shapes and types, for tensors without data.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "flags.hpp"
#include "operator.hpp"
#include "run.hpp"

namespace addnorm::binding {
namespace {

// The last axis of a shape. One without axes is the library's to refuse.
std::int64_t& columns(Dims& shape) { return shape[std::clamp(shape.rank, 1, kMaxRank) - 1]; }

Dims with_columns(Dims shape, std::int64_t count) {
  columns(shape) = count;
  return shape;
}

// The rows are adjacent, and the last axis is the outermost.
Dims column_major_strides(const Dims& shape) {
  const Dims rows = with_columns(shape, 1);
  const Dims strides = contiguous_strides(rows);
  return with_columns(strides, strides[0] * std::max<std::int64_t>(rows[0], 1));
}

// Python asks for a gradient by passing a tensor of its shape and type, which `member` holds until now.
TorchTensor allocate_like(const Operands& operands, Tensor& member) {
  return member.present ? operands.allocate(member.shape, member.dtype, member) : nullptr;
}

// The codes, and the scales unless one is given.
Results<2> allocate_quantized(Operands& operands, Flags flags, auto& call) {
  Quantized& quantized = call.quantized;
  quantized.scaling = flags.get<Scaling>(Field::scaling);
  quantized.power_of_two = flags.has(Switch::power_of_two);
  Dims shape = call.x.shape;
  // What is quantised has x's type, unless y is there.
  if (const DType type = flags.type(Field::y_type, call.x.dtype); type != call.x.dtype) {
    operands.scratch(shape, type, call.y);
  }
  TorchTensor codes = operands.allocate(shape, flags.type(Field::codes_type, DType::e4m3), quantized.codes);
  if (quantized.scaling == Scaling::given) return {std::move(codes), nullptr};

  const std::int64_t group = quantized.scaling == Scaling::per_32   ? 32
                             : quantized.scaling == Scaling::per_64 ? 64
                                                                    : 128;
  columns(shape) = quantized.scaling == Scaling::per_row ? 1 : (columns(shape) + group - 1) / group;
  const Dims strides = flags.has(Switch::group_major) ? column_major_strides(shape) : contiguous_strides(shape);
  return {std::move(codes), operands.allocate(shape, strides, DType::f32, quantized.scale)};
}

DType added_type(const auto& call) {
  return call.residual.present && call.residual.dtype != call.x.dtype ? DType::f32 : call.x.dtype;
}

// rstd, and after it any mean, are the rows of one tensor.
void split_statistics(const Tensor& both, auto& call) {
  if (both.shape.rank != 2 || both.shape[0] < 1) throw std::invalid_argument("statistics must be forward's");
  call.rstd = both;
  call.rstd.shape = {both.shape[1]};
  call.rstd.strides = {both.strides[1]};
  if (both.shape[0] == 1) return;
  call.mean = call.rstd;
  call.mean.data = static_cast<const char*>(both.data) + both.strides[0] * size_of(both.dtype);
}

// y, the sum and, in training, the statistics. Or the codes, the sum and the scales.
template <bool kQuantized>
struct NormResults {
  NormForward call;
  Flags flags;

  void members(auto& m) {
    m.required("flags", flags.bits);
    m.required("eps", call.eps);
    m.required("x", call.x);
    m.input("weight", call.weight);
    m.input("bias", call.bias);
    m.input("residual", call.residual);
    if constexpr (kQuantized) scale_members(m, call.quantized);
    branch_members(m, call);
  }

  Results<3> run(Operands& operands) {
    const bool centered = flags.has(Switch::centered);
    const bool training = flags.has(Switch::training);
    call.zero_centered_weight = flags.has(Switch::zero_centered_weight);
    call.rounding = {.sum = !flags.has(Switch::unrounded_sum),
                     .normalized = flags.has(Switch::round_normalized),
                     .weighted = flags.has(Switch::round_weighted)};
    call.dependent_launch = !flags.has(Switch::serial_launch);

    const Dims& shape = call.x.shape;
    Results<2> main;
    if constexpr (kQuantized) {
      main = allocate_quantized(operands, flags, call);
    } else {
      main[0] = operands.allocate(shape, flags.type(Field::y_type, added_type(call)), call.y);
    }
    TorchTensor sum;
    const DType sum_type = flags.type(Field::sum_type, added_type(call));
    const bool changes_x = call.x_bias.present || call.gate.present || call.dropout != 0;
    if (call.residual.present || sum_type != call.x.dtype || (training && changes_x)) {
      sum = operands.allocate(shape, sum_type, call.sum);
    }
    if (training) {
      Tensor both;
      main[1] = operands.allocate({centered ? 2 : 1, row_count(shape)}, DType::f32, both);
      split_statistics(both, call);
    }
    run_call(operands, call, centered ? layer_norm : rms_norm, centered ? reference::layer_norm : reference::rms_norm);
    return {std::move(main[0]), std::move(sum), std::move(main[1])};
  }
};

// The sum.
struct AddResults {
  AddForward call;
  Flags flags;

  void members(auto& m) {
    m.required("flags", flags.bits);
    m.required("x", call.x);
    m.input("residual", call.residual);
    branch_members(m, call);
  }

  Results<1> run(Operands& operands) {
    call.dependent_launch = !flags.has(Switch::serial_launch);
    Results<1> sum{operands.allocate(call.x.shape, flags.type(Field::sum_type, added_type(call)), call.sum)};
    run_call(operands, call, residual_add, reference::residual_add);
    return sum;
  }
};

void branch_gradient_members(auto& m, auto& call) {
  m.input("like_dx_bias", call.dx_bias);
  m.input("like_dgate", call.dgate);
  m.input("x", call.x);
  branch_members(m, call);
}

// dx; dresidual, if the flags give it a type and it is not dx; dx_bias and dgate.
Results<4> prepare_branch_gradients(const Operands& operands, Flags flags, const Tensor& like, auto& call) {
  call.dependent_launch = !flags.has(Switch::serial_launch);
  call.sm_margin = flags.sm_margin();
  const DType x_type = flags.type(Field::x_type, like.dtype);
  const DType residual_type = flags.type(Field::residual_type, x_type);
  const bool differs = residual_type != x_type || call.gate.present || call.dropout != 0 || call.residual_scale != 1;
  const bool own_dresidual = flags.get(Field::residual_type) != 0 && differs;
  return {operands.allocate(like.shape, x_type, call.dx),
          own_dresidual ? operands.allocate(like.shape, residual_type, call.dresidual) : nullptr,
          allocate_like(operands, call.dx_bias), allocate_like(operands, call.dgate)};
}

// The branch's gradients, dweight and dbias.
struct NormGradients {
  NormBackward call;
  Flags flags;
  Tensor statistics;

  void members(auto& m) {
    m.required("flags", flags.bits);
    m.required("eps", call.eps);
    m.required("dy", call.dy);
    m.required("sum", call.sum);
    m.required("statistics", statistics);
    m.input("dsum", call.dsum);
    m.input("weight", call.weight);
    m.input("like_dweight", call.dweight);
    m.input("like_dbias", call.dbias);
    branch_gradient_members(m, call);
  }

  Results<6> run(Operands& operands) {
    const bool centered = flags.has(Switch::centered);
    call.zero_centered_weight = flags.has(Switch::zero_centered_weight);
    split_statistics(statistics, call);
    Results<6> gradients;
    std::ranges::move(prepare_branch_gradients(operands, flags, call.sum, call), gradients.begin());
    gradients[4] = allocate_like(operands, call.dweight);
    gradients[5] = allocate_like(operands, call.dbias);
    run_call(operands, call, centered ? layer_norm_backward : rms_norm_backward,
             centered ? reference::layer_norm_backward : reference::rms_norm_backward);
    return gradients;
  }
};

struct AddGradients {
  AddBackward call;
  Flags flags;

  void members(auto& m) {
    m.required("flags", flags.bits);
    m.required("dsum", call.dsum);
    branch_gradient_members(m, call);
  }

  Results<4> run(Operands& operands) {
    Results<4> gradients = prepare_branch_gradients(operands, flags, call.dsum, call);
    run_call(operands, call, residual_add_backward, reference::residual_add_backward);
    return gradients;
  }
};

void activation_members(auto& m, auto& call) {
  m.required("x", call.x);
  m.form("plain");
  m.input("up", call.up);
  m.form("gated");
  m.input("bias", call.bias);
  m.input("up_bias", call.up_bias);
}

void prepare_activation(Flags flags, auto& call) {
  call.fn = flags.get<Activation>(Field::fn);
  call.round_before_gate = flags.has(Switch::round_before_gate);
  call.dependent_launch = !flags.has(Switch::serial_launch);
  if (flags.has(Switch::packed)) unpack_all(call);
}

// y. Or the codes and the scales.
template <bool kQuantized>
struct ActivationResults {
  ActivationForward call;
  Flags flags;

  void members(auto& m) {
    m.required("flags", flags.bits);
    activation_members(m, call);
    if constexpr (kQuantized) scale_members(m, call.quantized);
  }

  auto run(Operands& operands) {
    prepare_activation(flags, call);
    Results<kQuantized ? 2 : 1> results;
    if constexpr (kQuantized) {
      results = allocate_quantized(operands, flags, call);
    } else {
      results[0] = operands.allocate(call.x.shape, flags.type(Field::y_type, call.x.dtype), call.y);
    }
    run_call(operands, call, activation, reference::activation);
    return results;
  }
};

// dx, dup, dbias and dup_bias.
struct ActivationGradients {
  ActivationBackward call;
  Flags flags;

  void members(auto& m) {
    m.required("flags", flags.bits);
    m.required("dy", call.dy);
    activation_members(m, call);
    m.input("like_dup", call.dup);
    m.input("like_dbias", call.dbias);
    m.input("like_dup_bias", call.dup_bias);
  }

  Results<4> run(Operands& operands) {
    Results<4> gradients{operands.allocate(call.x.shape, call.x.dtype, call.dx), allocate_like(operands, call.dup),
                         allocate_like(operands, call.dbias), allocate_like(operands, call.dup_bias)};
    prepare_activation(flags, call);
    call.sm_margin = flags.sm_margin();
    run_call(operands, call, activation_backward, reference::activation_backward);
    return gradients;
  }
};

FfnConfig prepare_ffn(Flags flags, auto& call) {
  FfnConfig config;
  config.fn = flags.get<Activation>(Field::fn);
  config.gating = flags.has(Switch::packed) ? Gating::packed : call.up_weight.present ? Gating::separate : Gating::none;
  config.layout = flags.has(Switch::in_out) ? WeightLayout::in_out : WeightLayout::out_in;
  config.round_before_gate = flags.has(Switch::round_before_gate);
  config.tf32 = flags.has(Switch::tf32);
  complete(config, call.x, call.weight2);
  call.dependent_launch = !flags.has(Switch::serial_launch);
  return config;
}

// y and, in training, the pre-activation.
struct FfnResults {
  FfnForward call;
  Flags flags;

  void members(auto& m) {
    m.required("flags", flags.bits);
    m.required("x", call.x);
    m.input("weight1", call.weight1);
    m.input("bias1", call.bias1);
    m.input("weight2", call.weight2);
    m.input("bias2", call.bias2);
    m.input("up_weight", call.up_weight);
    m.input("up_bias", call.up_bias);
  }

  Results<2> run(Operands& operands) {
    FfnConfig config = prepare_ffn(flags, call);
    Results<2> results{operands.allocate(with_columns(call.x.shape, config.out_features), config.dtype, call.y)};
    if (flags.has(Switch::training)) {
      const std::int64_t count = config.hidden_features * (config.gating == Gating::none ? 1 : 2);
      results[1] = operands.allocate(with_columns(call.x.shape, count), config.dtype, call.pre_activation);
    }
    run_ffn(operands, config, call, ffn, reference::ffn);
    return results;
  }
};

// Those of forward's tensors, in their order.
struct FfnGradients {
  FfnBackward call;
  Flags flags;

  void members(auto& m) {
    m.required("flags", flags.bits);
    m.required("dy", call.dy);
    m.required("pre_activation", call.pre_activation);
    m.input("x", call.x);
    m.input("weight1", call.weight1);
    m.input("weight2", call.weight2);
    m.input("up_weight", call.up_weight);
    m.input("like_dx", call.dx);
    m.input("like_dweight1", call.dweight1);
    m.input("like_dbias1", call.dbias1);
    m.input("like_dweight2", call.dweight2);
    m.input("like_dbias2", call.dbias2);
    m.input("like_dup_weight", call.dup_weight);
    m.input("like_dup_bias", call.dup_bias);
  }

  Results<7> run(Operands& operands) {
    FfnConfig config = prepare_ffn(flags, call);
    const auto like = [&](Tensor& member) { return allocate_like(operands, member); };
    Results<7> gradients{like(call.dx),     like(call.dweight1),   like(call.dbias1),  like(call.dweight2),
                         like(call.dbias2), like(call.dup_weight), like(call.dup_bias)};
    run_ffn(operands, config, call, ffn_backward, reference::ffn_backward);
    return gradients;
  }
};

const Operators kOperators([](Operators& operators) {
  operators.define_forms<NormResults<false>>("norm_results");
  operators.define_forms<NormResults<true>>("norm_codes");
  operators.define<NormGradients>("norm_gradients");
  operators.define_forms<AddResults>("add_results");
  operators.define<AddGradients>("add_gradients");
  operators.define_forms<ActivationResults<false>>("activation_results");
  operators.define<ActivationResults<true>>("activation_codes");
  operators.define<ActivationGradients>("activation_gradients");
  operators.define<FfnResults>("ffn_results");
  operators.define<FfnGradients>("ffn_gradients");
});

}  // namespace
}  // namespace addnorm::binding
