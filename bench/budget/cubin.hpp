// What ptxas gave each kernel, read from the machine code inside a built library.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace addnorm::bench {

struct KernelResources {
  int registers = 0;
  int stack_bytes = 0;  // Spills and every other use of local memory.
  int static_shared_bytes = 0;
};

using Kernels = std::map<std::string, KernelResources>;  // By demangled name.

// By architecture, such as 90.
std::map<int, Kernels> read_kernels(const std::filesystem::path& library);

}  // namespace addnorm::bench
