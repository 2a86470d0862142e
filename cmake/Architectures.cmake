# Settles CMAKE_CUDA_ARCHITECTURES for this project, and leaves a parent's value alone.

# CMake looks for GPUs when it first enables CUDA. This is set if one is sm_80 or later.
string(REGEX MATCH "(^|;)([89]|1[0-9])[0-9]" addnorm_gpu_found "${CMAKE_CUDA_ARCHITECTURES_NATIVE}")

# The kernels need sm_80. What CMake fills in when the user names nothing is nvcc's default, which is older,
# and `all` and `all-major` include older ones too.
list(FILTER CMAKE_CUDA_ARCHITECTURES EXCLUDE REGEX "^([3-7][0-9]|all)")

if(CMAKE_CUDA_ARCHITECTURES STREQUAL "")
  if(ADDNORM_ONE_ARCHITECTURE AND addnorm_gpu_found)
    set(CMAKE_CUDA_ARCHITECTURES native)
  elseif(ADDNORM_ONE_ARCHITECTURE AND CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)
    set(CMAKE_CUDA_ARCHITECTURES 90-real) # Like `native`, without PTX, which this nvcc packs into twice the code's size.
  elseif(ADDNORM_ONE_ARCHITECTURE)
    set(CMAKE_CUDA_ARCHITECTURES 90)
  elseif(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
    set(CMAKE_CUDA_ARCHITECTURES 80-real 86-real 89-real 90)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 80-real 86-real 89-real 90-real 100-real 120)
  endif()
endif()

message(STATUS "addnorm: CUDA architectures ${CMAKE_CUDA_ARCHITECTURES}")
