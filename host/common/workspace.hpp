// The caller's scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/arithmetic.hpp"
#include "common/device.hpp"

namespace addnorm::detail {

// Hands out the workspace in aligned pieces. The alignment is a power of two.
class Carver {
 public:
  explicit Carver(void* start, std::uintptr_t alignment = 128)
      : alignment_(alignment), start_(aligned(reinterpret_cast<std::uintptr_t>(start))) {}

  char* take(std::int64_t bytes) {
    const std::uintptr_t piece = start_ + used_;
    used_ += aligned(static_cast<std::uintptr_t>(bytes));
    return reinterpret_cast<char*>(piece);  // NOLINT(performance-no-int-to-ptr): the start may be null.
  }
  [[nodiscard]] std::size_t bytes() const { return used_ == 0 ? 0 : used_ + alignment_ - 1; }

 private:
  [[nodiscard]] std::uintptr_t aligned(std::uintptr_t n) const { return (n + alignment_ - 1) & -alignment_; }

  std::uintptr_t alignment_;
  std::uintptr_t start_;
  std::uintptr_t used_ = 0;
};

[[gnu::cold]] Status refuse_workspace(const Workspace& workspace, std::size_t needed);

// Refuses a workspace that is too small, out of reach, or overlaps an operand.
template <std::size_t kCount>
Status check_workspace(const Workspace& workspace, std::size_t needed, const Views<kCount>& operands,
                       const Device& device, Stream stream) {
  if (needed == 0) return {};
  if (workspace.bytes < needed || workspace.data == nullptr) return refuse_workspace(workspace, needed);
  const View view = describe_bytes("workspace", workspace.data, static_cast<std::int64_t>(needed));
  ADDNORM_TRY(check_apart(view, operands));
  return check_reachable(device, stream, std::array{&view});
}

}  // namespace addnorm::detail
