# Apart, these files spend most of their time on the same standard headers. clang-tidy needs a command for each file, and
# a configuration with no precompiled headers.
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
endif()

file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cpp ops/*.cpp tuner/*.cpp)
list(FILTER harness_sources EXCLUDE REGEX "/main.cpp$")
add_library(addnorm_harness OBJECT ${harness_sources} budget/counts.cpp)
target_include_directories(addnorm_harness PUBLIC .)
target_link_libraries(addnorm_harness PUBLIC addnorm_internal ${CMAKE_DL_LIBS})
target_compile_definitions(addnorm_harness PUBLIC ADDNORM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_sources(addnorm_harness INTERFACE $<TARGET_OBJECTS:addnorm_harness>)

if(TARGET addnorm)
  add_library(addnorm_read OBJECT roof/read.cu)
  target_link_libraries(addnorm_read PRIVATE addnorm_internal)
  set_target_properties(addnorm_read PROPERTIES CUDA_RUNTIME_LIBRARY None UNITY_BUILD OFF)
endif()
add_subdirectory(roof)

# As addnorm_add_program, with the harness and its one kernel.
function(add_bench_program name)
  addnorm_add_program(${name} FFN ${ARGN} LIBRARIES addnorm_harness)
  target_link_libraries(${name}_emulated PRIVATE addnorm_read_emulated)
  if(TARGET addnorm)
    target_link_libraries(${name} PRIVATE addnorm_read)
  endif()
  set(${name}_COMMAND ${${name}_COMMAND} PARENT_SCOPE)
endfunction()

add_bench_program(addnorm_bench SOURCES suite.cpp LIBRARIES benchmark::benchmark)
add_bench_program(addnorm_tune SOURCES tuner/main.cpp)

if(TARGET addnorm)
  find_library(ADDNORM_LZ4 NAMES lz4 liblz4.so.1 REQUIRED)
  find_library(ADDNORM_ZSTD NAMES zstd libzstd.so.1 REQUIRED)
  add_executable(addnorm_budget budget/main.cpp budget/cubin.cpp)
  target_link_libraries(addnorm_budget PRIVATE addnorm_harness addnorm_ffn addnorm_read ${ADDNORM_LZ4} ${ADDNORM_ZSTD})
endif()

add_subdirectory(tests)
