# Language settings for this project's directories, and `addnorm_compile_options` for its own targets.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake knows this itself from 3.25.2 on.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# No compiler may fuse a multiply and an add, or two variants of one source would round differently.
set(addnorm_cxx_options -ffp-contract=off)
set(addnorm_cuda_options --fmad=false --expt-relaxed-constexpr)
list(APPEND addnorm_cuda_options --threads=0) # Architectures compile side by side.

# Zstandard packs device code three times as tightly as LZ4, but CUDA 12's drivers can unpack it only from 12.4 on.
# They all know LZ4, which that nvcc otherwise applies to PTX alone.
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  list(APPEND addnorm_cuda_options --compress-mode=size)
else()
  list(APPEND addnorm_cuda_options -Xfatbin=-compress-all)
endif()

if(PROJECT_IS_TOP_LEVEL)
  option(CMAKE_COMPILE_WARNING_AS_ERROR "Fail on warnings, register spills among them" ON)
  # A designated initializer leaves members out on purpose.
  list(APPEND addnorm_cxx_options -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
  list(APPEND addnorm_cuda_options -Xcompiler=-Wall)
  # Unoptimised device code always uses local memory.
  list(APPEND addnorm_cuda_options $<$<NOT:$<CONFIG:Debug>>:-Xptxas=-warn-spills,-warn-lmem-usage>)
endif()

set(addnorm_compile_options
    "$<$<COMPILE_LANGUAGE:CXX>:${addnorm_cxx_options}>" "$<$<COMPILE_LANGUAGE:CUDA>:${addnorm_cuda_options}>")

# Most files spend half their time on these.
set(addnorm_common_headers <algorithm> <array> <cmath> <functional> <numeric> <optional> <span> <string> <vector>)

if(ADDNORM_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
