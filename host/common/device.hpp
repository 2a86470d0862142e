// Everything that the host asks the CUDA runtime, apart from launches.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "addnorm/status.hpp"
#include "common/errors.hpp"
#include "common/memory.hpp"
#include "common/operand.hpp"

namespace addnorm::detail {

struct Device {
  int id = 0;
  // What the loaded kernels were compiled for: 80, 90, ... PTX for sm_80 that runs on a later GPU has neither clusters
  // nor the wait that makes a dependent launch safe.
  int arch = 0;
  int sms = 0;
  int shared_bytes = 0;  // The most for one block.
  bool alone = false;    // The process sees no other GPU.
  bool dependent_launch = false;
  int capability = 0;  // The GPU's own, whatever the kernels were compiled for: 80, 90, ...

  [[nodiscard]] bool has_clusters() const { return arch >= 90; }
};

Status current_device(Device& device);

// Pointers that the runtime has vouched for. Each look-up is a call into the driver, and engines pass the same pointers
// over and over.
inline std::atomic<const void*>& accepted_pointer(const void* pointer) {
  constexpr int kBits = 12;
  static std::array<std::atomic<const void*>, 1 << kBits> accepted;
  return accepted[reinterpret_cast<std::uintptr_t>(pointer) * 0x9e3779b97f4a7c15U >> (64 - kBits)];
}

// With several GPUs a verdict cannot be kept, because a freed address may come back on another one.
inline bool is_accepted(const View& view, bool alone) {
  return alone && accepted_pointer(view.data).load(std::memory_order_relaxed) == view.data;
}

Status query_pointers(const Device& device, Stream stream, std::span<const View* const> views);

// Refuses memory that the device cannot use, or that belongs to another one.
template <std::size_t kCount>
Status check_reachable(const Device& device, Stream stream, const Views<kCount>& views) {
  if (!any_present(views, [alone = device.alone](const View& view) { return !is_accepted(view, alone); })) return {};
  return query_pointers(device, stream, Views<kCount>(views));  // A copy, so that only this branch builds the array.
}

inline Queue make_queue(const Device& device, Stream stream, bool dependent_launch) {
  return {.stream = stream,
          .dependent = dependent_launch && device.dependent_launch,
          .device = device.id,
          .shared_bytes = device.shared_bytes};
}

// A failure is reported through the Status alone, and does not stay pending in the runtime.
[[gnu::cold]] Status to_failure(cudaError_t error, const char* doing);
inline Status to_status(cudaError_t error, const char* doing) {
  return error == cudaSuccess ? Status{} : to_failure(error, doing);
}

}  // namespace addnorm::detail
