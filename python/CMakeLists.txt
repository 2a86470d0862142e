# The PyTorch extension. Of PyTorch it needs only the stable ABI's headers and two libraries to link against.

execute_process(
  COMMAND ${ADDNORM_TORCH_PYTHON} -c
          "import importlib.util as u, sys; print(*u.find_spec('torch').submodule_search_locations, sys.prefix, sep=';')"
  OUTPUT_VARIABLE torch_roots OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
# conda keeps the headers under its prefix. Only torch 2.10 and later have this one.
find_path(torch_include torch/csrc/stable/c/shim.h PATHS ${torch_roots} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE)
if(NOT torch_include OR NOT TARGET addnorm_ffn_host)
  message(FATAL_ERROR "The PyTorch extension needs cuBLASLt, and torch 2.10 or later in ${ADDNORM_TORCH_PYTHON}.")
endif()
list(GET torch_roots 0 torch_root)

add_library(addnorm_torch_objects OBJECT csrc/calls.cpp csrc/host.cpp csrc/operands.cpp csrc/plans.cpp
                                         csrc/results.cpp)
target_include_directories(addnorm_torch_objects PUBLIC csrc ${PROJECT_SOURCE_DIR}/include)
target_include_directories(addnorm_torch_objects SYSTEM PUBLIC ${torch_include})
target_compile_definitions(addnorm_torch_objects PUBLIC TORCH_TARGET_VERSION=0x020a000000000000)
target_compile_options(addnorm_torch_objects PUBLIC ${addnorm_compile_options} -fvisibility=hidden)

# `import torch` has loaded its libraries already, so they get no run path. No symbol comes from libtorch itself, but
# it brings libtorch_cuda into scope where there is one. The extension exports nothing of the libraries inside it.
target_link_options(addnorm_torch_objects INTERFACE -L${torch_root}/lib
                    LINKER:--exclude-libs,ALL,--push-state,--no-as-needed,-ltorch,-ltorch_cpu,--pop-state)

add_library(addnorm_torch_machine OBJECT csrc/machine.cpp)
target_link_libraries(addnorm_torch_machine PRIVATE addnorm_torch_objects)

if(TARGET addnorm)
  add_library(addnorm_torch MODULE)
  target_link_libraries(addnorm_torch PRIVATE addnorm_torch_machine addnorm_torch_objects addnorm_ffn)
  # cuBLASLt: that of PyTorch's own wheels for CUDA 13 or 12, else the toolkit's.
  set_target_properties(addnorm_torch PROPERTIES
                        INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cublas/lib;${CUDAToolkit_LIBRARY_DIR}")
  install(TARGETS addnorm_torch DESTINATION addnorm COMPONENT python EXCLUDE_FROM_ALL)
endif()

if(BUILD_TESTING)
  add_library(addnorm_torch_emulated MODULE tests/emulated_machine.cpp)
  target_link_libraries(addnorm_torch_emulated PRIVATE addnorm_torch_objects addnorm_internal addnorm_ffn_emulated)
  target_link_options(addnorm_torch_emulated PRIVATE LINKER:--wrap=cudaPointerGetAttributes)
endif()
