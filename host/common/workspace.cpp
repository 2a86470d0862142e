#include "common/workspace.hpp"

#include "common/errors.hpp"

namespace addnorm::detail {

Status refuse_workspace(const Workspace& workspace, std::size_t needed) {
  if (workspace.bytes >= needed) return {kInvalid, "workspace is null, but this call needs %zu bytes", needed};
  return {kInvalid, "workspace has %zu bytes, but this call needs %zu; see workspace_bytes()", workspace.bytes, needed};
}

}  // namespace addnorm::detail
