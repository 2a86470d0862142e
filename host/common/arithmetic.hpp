#pragma once

namespace addnorm::detail {

// Plans are chains of divisions, many of them by 1, which a predicted branch takes out of the chain.
template <class Int>
constexpr Int floor_div(Int n, Int by) {
  return by <= 1 ? n : n / by;
}

template <class Int>
constexpr Int ceil_div(Int n, Int by) {
  return floor_div<Int>(n + by - 1, by);
}

template <class Int>
constexpr Int round_up(Int n, Int multiple) {
  return ceil_div(n, multiple) * multiple;
}

}  // namespace addnorm::detail
