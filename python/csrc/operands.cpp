#include "operands.hpp"

#include <torch/csrc/stable/library.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>

namespace addnorm::binding {
namespace {

// The C ABI's numbers, in the order of DType.
const std::array kTorchTypes{aoti_torch_dtype_float32(),     aoti_torch_dtype_float16(),
                             aoti_torch_dtype_bfloat16(),    aoti_torch_dtype_float8_e4m3fn(),
                             aoti_torch_dtype_float8_e5m2(), aoti_torch_dtype_int8()};

std::string has_dtype(const char* name, std::int32_t type) {
  const auto known = torch::stable::detail::to<torch::headeronly::ScalarType>(torch::stable::detail::from(type));
  return std::string(name) + " has dtype " + torch::headeronly::toString(known);
}

DType dtype_of(const char* name, AtenTensorHandle tensor) {
  const std::int32_t type = get(aoti_torch_get_dtype, tensor);
  const auto* const found = std::ranges::find(kTorchTypes, type);
  if (found != kTorchTypes.end()) return static_cast<DType>(found - kTorchTypes.begin());
  throw std::invalid_argument(has_dtype(name, type) +
                              "; addnorm takes float32, float16 and bfloat16, and writes codes as float8_e4m3fn, "
                              "float8_e5m2 or int8");
}

std::string to_text(Device device) {
  return device.type == aoti_torch_device_type_cpu() ? "cpu" : "cuda:" + std::to_string(device.index);
}

void describe(AtenTensorHandle tensor, bool written, Tensor& member) {
  member.data = written ? get(torch_get_mutable_data_ptr, tensor) : get(torch_get_const_data_ptr, tensor);
  member.present = true;
  member.writable = written;
  member.shape.rank = member.strides.rank = static_cast<int>(get(aoti_torch_get_dim, tensor));
  const std::int64_t* const sizes = get(aoti_torch_get_sizes, tensor);
  const std::int64_t* const strides = get(aoti_torch_get_strides, tensor);
  for (int axis = 0; axis < std::min(member.shape.rank, kMaxRank); ++axis) {
    member.shape[axis] = sizes[axis];
    member.strides[axis] = strides[axis];
  }
}

}  // namespace

void check(const Status& status) {
  if (status.code() == StatusCode::invalid_argument) throw std::invalid_argument(status.message());
  if (!status.ok()) throw std::runtime_error(status.message());
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides;
  strides.rank = std::min(shape.rank, kMaxRank);
  std::int64_t step = 1;
  for (int axis = strides.rank - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

void Operands::adopt(const char* name, AtenTensorHandle tensor) {
  owned_.emplace_back(tensor);
  const Device device{get(aoti_torch_get_device_type, tensor), get(aoti_torch_get_device_index, tensor)};
  if (first_ == nullptr) {
    first_ = name;
    device_ = device;
  } else if (device != device_) {
    throw std::invalid_argument(std::string(name) + " is on " + to_text(device) + ", but " + first_ + " is on " +
                                to_text(device_));
  }
}

void Operands::view(const char* name, AtenTensorHandle tensor, bool written, Tensor& member) {
  adopt(name, tensor);
  member.dtype = dtype_of(name, tensor);
  describe(tensor, written, member);
  if (reinterpret_cast<std::uintptr_t>(member.data) % size_of(member.dtype) == 0) return;
  AtenTensorHandle copy = owned_.emplace_back(get(aoti_torch_clone, tensor)).get();
  if (written) copied_outputs_.emplace_back(tensor, copy);
  describe(copy, written, member);
}

void* Operands::words(const char* name, AtenTensorHandle tensor, std::int64_t count) {
  adopt(name, tensor);
  const std::int32_t type = get(aoti_torch_get_dtype, tensor);
  const std::int64_t elements = get(aoti_torch_get_numel, tensor);
  if (type == aoti_torch_dtype_int64() && get(aoti_torch_is_contiguous, tensor) && elements == count) {
    return get(torch_get_mutable_data_ptr, tensor);
  }
  throw std::invalid_argument(has_dtype(name, type) + " and " + std::to_string(elements) +
                              " elements; it must be contiguous int64 with " + std::to_string(count));
}

TorchTensor Operands::allocate(const Dims& shape, DType dtype, Tensor& member) const {
  return allocate(shape, contiguous_strides(shape), dtype, member);
}

TorchTensor Operands::allocate(const Dims& shape, const Dims& strides, DType dtype, Tensor& member) const {
  AtenTensorHandle handle = nullptr;
  if (aoti_torch_empty_strided(strides.rank, shape.values.data(), strides.values.data(),
                               kTorchTypes.at(static_cast<std::size_t>(dtype)), device_.type, device_.index,
                               &handle) != AOTI_TORCH_SUCCESS) {
    throw std::runtime_error("PyTorch could not allocate a tensor on " + to_text(device_) +
                             "; it must be out of memory.");
  }
  TorchTensor tensor(handle);
  member = {get(torch_get_mutable_data_ptr, handle), dtype, shape, strides};
  return tensor;
}

void* Operands::scratch(const Dims& shape, DType dtype, Tensor& member) {
  return get(torch_get_mutable_data_ptr, owned_.emplace_back(allocate(shape, dtype, member)).get());
}

Workspace Operands::workspace(std::size_t bytes) {
  if (bytes == 0) return {};
  Tensor unused;
  return {scratch({bytes}, DType::i8, unused), bytes};
}

}  // namespace addnorm::binding
