#include "common/plan.hpp"

#include <cstring>

namespace addnorm::detail {

void clear(void* bytes, std::size_t count) { std::memset(bytes, 0, count); }

}  // namespace addnorm::detail
