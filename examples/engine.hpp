// The library's calls on the GPU or on the CPU reference, so that a model is written once for both.
#pragma once

#include <addnorm/addnorm.hpp>

#include "support.hpp"

namespace example {

// It supplies each call's workspace. Any failure ends the program with the library's message.
class Engine {
 public:
  Engine(Side side, const addnorm::FfnConfig& config) : side_(side), config_(config) {
    if (on_gpu()) check(addnorm::make_plan(config, plan_));  // Once, for every layer and batch size.
  }

  [[nodiscard]] bool on_gpu() const { return side_ == Side::device; }
  [[nodiscard]] const addnorm::FfnConfig& config() const { return config_; }

  template <class T>
  addnorm::Tensor operator()(Matrix<T>& matrix) const {
    return matrix.on(side_);
  }

  void fill(const addnorm::Tensor& tensor, const addnorm::init::Distribution& from, const addnorm::Rng& rng) const {
    check(on_gpu() ? addnorm::fill(tensor, from, rng) : addnorm::reference::fill(tensor, from, rng));
  }

  void activation(const addnorm::ActivationForward& call) const {
    check(on_gpu() ? addnorm::activation(call) : addnorm::reference::activation(call));
  }

  void rms_norm(const addnorm::NormForward& call) const {
    check(on_gpu() ? addnorm::rms_norm(call) : addnorm::reference::rms_norm(call));
  }

  void layer_norm(const addnorm::NormForward& call) const {
    check(on_gpu() ? addnorm::layer_norm(call) : addnorm::reference::layer_norm(call));
  }

  void rms_norm_backward(const addnorm::NormBackward& call) {
    check(on_gpu() ? addnorm::rms_norm_backward(with_workspace(call)) : addnorm::reference::rms_norm_backward(call));
  }

  void layer_norm_backward(const addnorm::NormBackward& call) {
    check(on_gpu() ? addnorm::layer_norm_backward(with_workspace(call))
                   : addnorm::reference::layer_norm_backward(call));
  }

  void ffn(const addnorm::FfnForward& call) {
    check(on_gpu() ? addnorm::ffn(plan_, with_workspace(call, plan_)) : addnorm::reference::ffn(config_, call));
  }

  void ffn_backward(const addnorm::FfnBackward& call) {
    check(on_gpu() ? addnorm::ffn_backward(plan_, with_workspace(call, plan_))
                   : addnorm::reference::ffn_backward(config_, call));
  }

  void statistics(const addnorm::StatisticsCall& call) {
    check(on_gpu() ? addnorm::statistics(with_workspace(call)) : addnorm::reference::statistics(call));
  }

 private:
  // Calls in one stream can share a workspace. A real engine would size it once, for its largest call.
  template <class Call, class... Plan>
  Call with_workspace(Call call, const Plan&... plan) {
    const size_t bytes = addnorm::workspace_bytes(plan..., call);
    if (bytes > capacity_) scratch_ = allocate(capacity_ = bytes);
    call.workspace = {scratch_.get(), capacity_};
    return call;
  }

  Side side_;
  addnorm::FfnConfig config_;
  addnorm::FfnPlan plan_;
  DeviceMemory scratch_{nullptr, cudaFree};
  size_t capacity_ = 0;
};

}  // namespace example
