// What a plan says about one kernel.
#pragma once

#include <cstddef>
#include <type_traits>

#include "common/operand.hpp"
#include "common/row_layout.hpp"

namespace addnorm::detail {

// The C library's memset, out of the compiler's sight: for a known size over 256 bytes, GCC has a string instruction
// that takes four times as long. Plans therefore fill in their arguments member by member, too.
void clear(void* bytes, std::size_t count);

// For a large T whose default value is all zeros, such as a call's views. Its own constructor makes twice the stores.
template <class T>
struct Zeroed {
  static_assert(std::is_trivially_copyable_v<T>);

  union {
    T value;
  };

  Zeroed() { clear(&value, sizeof value); }
};

// One launch. It is left out if its shape has no blocks.
template <class Args>
struct Launch {
  static_assert(std::is_trivially_copyable_v<Args>);

  KernelChoice kernel{};
  LaunchShape shape{};
  union {
    Args args;  // Starts as zeros.
  };

  Launch() { clear(&args, sizeof args); }
};

}  // namespace addnorm::detail
