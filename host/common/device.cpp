#include "common/device.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "common/errors.hpp"
#include "reduce/launch.hpp"

namespace addnorm::detail {
namespace {

[[gnu::cold]] Status query_device(int id, Device& device) {
  Device found{.id = id};
  int major = 0;
  int minor = 0;
  int count = 0;
  int driver = 0;
  for (const auto& [value, attribute] : {std::pair{&found.sms, cudaDevAttrMultiProcessorCount},
                                         {&found.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin},
                                         {&major, cudaDevAttrComputeCapabilityMajor},
                                         {&minor, cudaDevAttrComputeCapabilityMinor}}) {
    ADDNORM_TRY(to_status(cudaDeviceGetAttribute(value, attribute, id), "querying the GPU"));
  }
  ADDNORM_TRY(to_status(cudaGetDeviceCount(&count), "counting the GPUs"));
  ADDNORM_TRY(to_status(cudaDriverGetVersion(&driver), "querying the driver"));

  cudaFuncAttributes kernel{};
  const Status loaded = to_status(probe_kernels(kernel), "loading the kernels");
  if (loaded.code() == StatusCode::no_kernel) {
    return {loaded.code(), "%s; this one is sm_%d%d, which CMAKE_CUDA_ARCHITECTURES must cover", loaded.message(),
            major, minor};
  }
  ADDNORM_TRY(loaded);
  found.arch = kernel.ptxVersion;
  found.alone = count == 1;
  // Before CUDA 12.3, graphs have no programmatic edges.
  found.dependent_launch = found.arch >= 90 && std::min(driver, CUDART_VERSION) >= 12030;
  found.capability = 10 * major + minor;
  device = found;
  return {};
}

Status query_pointer(const Device& device, Stream stream, const View& view) {
  cudaPointerAttributes pointer{};
  ADDNORM_TRY(to_status(cudaPointerGetAttributes(&pointer, view.data), "looking up a pointer"));
  if (pointer.type == cudaMemoryTypeDevice && pointer.device != device.id) {
    return {kInvalid, "%s is on device %d, but the current device is %d", view.name, pointer.device, device.id};
  }
  if (pointer.type != cudaMemoryTypeUnregistered) {
    accepted_pointer(view.data).store(view.data, std::memory_order_relaxed);
    return {};
  }
  // What a capture allocates with cudaMallocAsync has only an address until its graph runs.
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  ADDNORM_TRY(to_status(cudaStreamIsCapturing(stream, &capture), "querying the stream"));
  if (capture == cudaStreamCaptureStatusNone) {
    return {kInvalid,
            "%s is at %p, in host memory that CUDA does not know; it must be device, managed or pinned memory",
            view.name, static_cast<void*>(view.data)};
  }
  return {};
}

}  // namespace

Status query_pointers(const Device& device, Stream stream, std::span<const View* const> views) {
  for (const View* view : views) {
    if (!view->empty() && !is_accepted(*view, device.alone)) ADDNORM_TRY(query_pointer(device, stream, *view));
  }
  return {};
}

Status current_device(Device& device) {
  int id = 0;
  ADDNORM_TRY(to_status(cudaGetDevice(&id), "finding the current device"));
  thread_local std::array<Device, 16> known;
  Device& entry = known[id % known.size()];
  if (entry.sms == 0 || entry.id != id) ADDNORM_TRY(query_device(id, entry));
  device = entry;
  return {};
}

Status to_failure(cudaError_t error, const char* doing) {
  cudaGetLastError();
  const auto failure = [&](StatusCode code, const char* summary) {
    return Status(code, "%s while %s: %s (%s)", summary, doing, cudaGetErrorString(error), cudaGetErrorName(error));
  };
  switch (error) {
    case cudaErrorNoDevice:
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
      return failure(StatusCode::no_device, "found no CUDA device");
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
      return failure(StatusCode::no_kernel, "found no kernel for this GPU");
    default:
      return failure(StatusCode::cuda_error, "CUDA failed");
  }
}

}  // namespace addnorm::detail
