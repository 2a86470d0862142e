// A quantised output in a test's arena, and the check of it.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "addnorm/quantize.hpp"
#include "support/arena.hpp"

namespace addnorm::test {

inline constexpr std::array kCodeTypes{DType::e4m3, DType::e5m2, DType::i8};
inline constexpr std::array kScalings{Scaling::given, Scaling::per_row, Scaling::per_32, Scaling::per_64,
                                      Scaling::per_128};

struct Codes {
  DType dtype = DType::e4m3;
  Scaling scaling = Scaling::per_row;
  Layout layout{};
  float given_scale = 0.013F;
  bool group_major = false;  // For two axes.
  bool with_amax = true;     // It starts at 0.
  Quantized options{};

  [[nodiscard]] Quantized add_to(Arena& arena, const Dims& shape) const;
};

template <class Buffer>
Quantized view_in(const Arena& arena, const std::vector<Buffer>& copy, Quantized quantized) {
  for (Tensor* tensor : {&quantized.codes, &quantized.scale, &quantized.amax}) *tensor = arena.view_in(copy, *tensor);
  return quantized;
}

// `memory` is the arena's after a call. It must hold just what quantising the call's own y gives, and no other change
// to those buffers.
testing::AssertionResult holds_codes_of(const Arena& arena, const std::vector<Bytes>& memory,
                                        const Quantized& quantized, const Tensor& y);

}  // namespace addnorm::test
