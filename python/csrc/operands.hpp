// Turns PyTorch's tensors into the library's views, and runs a call where they live.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/c/shim.h>
#include <torch/headeronly/util/shim_utils.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "addnorm/status.hpp"
#include "addnorm/tensor.hpp"
#include "machine.hpp"

namespace addnorm::binding {

// Not torch::stable::Tensor, whose shared count costs an allocation and atomics for each operand.
struct DeleteTensor {
  void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
};
using TorchTensor = std::unique_ptr<AtenTensorOpaque, DeleteTensor>;

// The result of a function of PyTorch's C ABI.
template <class T>
T get(AOTITorchError (*function)(T*)) {
  T value{};
  TORCH_ERROR_CODE_CHECK(function(&value));
  return value;
}
template <class T>
T get(AOTITorchError (*function)(AtenTensorHandle, T*), AtenTensorHandle tensor) {
  T value{};
  TORCH_ERROR_CODE_CHECK(function(tensor, &value));
  return value;
}

// Throws the status's message: as std::invalid_argument, which is Python's ValueError, if it blames an argument.
void check(const Status& status);

// Owns the tensors of one call, which must all be on the first one's device. One that is not aligned to its elements,
// as a weight mapped from a file may not be, goes through a copy.
class Operands {
 public:
  Operands() { owned_.reserve(kUsualCount); }

  void view(const char* name, AtenTensorHandle tensor, bool written, Tensor& member);

  // The data of a contiguous int64 tensor of `count` elements.
  void* words(const char* name, AtenTensorHandle tensor, std::int64_t count);

  // A new tensor on the call's device, which `member` is set to. Without strides it is dense.
  TorchTensor allocate(const Dims& shape, DType dtype, Tensor& member) const;
  TorchTensor allocate(const Dims& shape, const Dims& strides, DType dtype, Tensor& member) const;

  // Calls kernels(stream), with the tensors' device current, or reference().
  template <class Kernels, class Reference>
  void run(Kernels kernels, Reference reference) const {
    std::optional<torch::stable::accelerator::DeviceGuard> guard;
    if (device_.index >= 0) guard.emplace(device_.index);
    const std::optional<Stream> stream = current_stream(device_);
    check(stream ? kernels(*stream) : reference());
    for (const auto& [output, copy] : copied_outputs_) {
      TORCH_ERROR_CODE_CHECK(aoti_torch_copy_(output, copy, /*non_blocking=*/0));
    }
  }

  // A dense tensor that lasts as long as the call. PyTorch's allocator hands it out again only to later work in the
  // current stream.
  void* scratch(const Dims& shape, DType dtype, Tensor& member);
  Workspace workspace(std::size_t bytes);

  [[nodiscard]] Device device() const { return device_; }

 private:
  static constexpr std::size_t kUsualCount = 16;

  void adopt(const char* name, AtenTensorHandle tensor);

  const char* first_ = nullptr;
  Device device_;
  std::vector<TorchTensor> owned_;
  std::vector<std::pair<AtenTensorHandle, AtenTensorHandle>> copied_outputs_;
};

// The strides that PyTorch gives a contiguous tensor, in which an empty axis counts as 1.
Dims contiguous_strides(const Dims& shape);

}  // namespace addnorm::binding
