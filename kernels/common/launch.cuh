// From run-time choices to a running kernel.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "common/element.cuh"
#include "common/row_layout.hpp"
#include "common/span.cuh"

namespace addnorm::detail {

// Calls `body` with the one of kValues that equals `value`, as a constant.
template <auto... kValues, class Value, class Body>
cudaError_t with_constant(Value value, Body body) {
  cudaError_t error = cudaErrorInvalidValue;
  ((value == kValues ? error = body(std::integral_constant<Value, kValues>{}) : error), ...);
  return error;
}

// Calls `body` with the Variant that `choice` names, which must be in the catalog.
template <Catalog kCompiled, class Body>
cudaError_t with_variant(const KernelChoice& choice, Body body) {
  return with_constant<Access::aligned, Access::shifted, Access::general>(choice.access, [&]<class A>(A) {
    return with_constant<DType::f32, DType::f16, DType::bf16>(choice.dtype, [&]<class D>(D) {
      return with_constant<4, 8, 16, 32>(choice.lanes, [&]<class L>(L) {
        return with_constant<8, 16, 24, 32, 40, 48, 56>(choice.thread_cols, [&]<class C>(C) {
          // A general kernel takes only its pack size from the main type.
          constexpr DType kMain = A::value == Access::general && D::value == DType::f16 ? DType::bf16 : D::value;
          if constexpr (kCompiled({A::value, kMain, L::value, C::value})) {
            return body(Variant<A::value, kMain, L::value, C::value>{});
          } else {
            return cudaErrorInvalidValue;
          }
        });
      });
    });
  });
}

template <auto kKernel, class Args>
cudaError_t launch_kernel(const LaunchShape& shape, const Args& args, const Queue& queue) {
  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config{.gridDim = dim3(shape.blocks),
                            .blockDim = dim3(shape.threads_x, shape.threads_y),
                            .dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes),
                            .stream = queue.stream,
                            .attrs = attributes,
                            .numAttrs = 0};
  if (shape.cluster > 1) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  }
  if (queue.dependent) {
    cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (shape.shared_bytes <= kSharedBytesWithoutAsking) return cudaLaunchKernelEx(&config, kKernel, args);

  // More takes a permission, which lasts until the device is reset. It is always the same one, so threads cannot race.
  static std::atomic<std::uint64_t> permitted_devices;
  const std::uint64_t device = std::uint64_t{1} << (queue.device % 64);
  if ((permitted_devices & device) != 0) {
    const cudaError_t error = cudaLaunchKernelEx(&config, kKernel, args);
    if (error != cudaErrorInvalidValue) return error;
    cudaGetLastError();
  }
  const cudaError_t error = cudaFuncSetAttribute(reinterpret_cast<const void*>(kKernel),
                                                 cudaFuncAttributeMaxDynamicSharedMemorySize, queue.shared_bytes);
  if (error != cudaSuccess) return error;
  permitted_devices |= device;
  return cudaLaunchKernelEx(&config, kKernel, args);
}

}  // namespace addnorm::detail
