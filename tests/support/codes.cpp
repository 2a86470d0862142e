#include "support/codes.hpp"

#include <cmath>

#include "reference/quantize.hpp"
#include "support/compare.hpp"
#include "support/values.hpp"

namespace addnorm::test {

Quantized Codes::add_to(Arena& arena, const Dims& shape) const {
  Quantized quantized = options;
  quantized.scaling = scaling;
  quantized.codes = arena.add(dtype, shape, layout);
  if (with_amax) {
    quantized.amax = arena.add(DType::f32, {});
    fill(quantized.amax, repeating({0}));
  }
  Dims groups = shape;
  const std::int64_t group_cols = scaling < Scaling::per_32 ? INT32_MAX : 8 << static_cast<int>(scaling);
  groups[shape.rank - 1] = (reference::col_count(shape) - 1) / group_cols + 1;
  if (scaling == Scaling::given) {
    quantized.scale = arena.add(DType::f32, {1});
    fill(quantized.scale, repeating({given_scale}));
  } else {
    quantized.scale = arena.add(DType::f32, groups, group_major ? Layout{.strides = Dims{1, shape[0]}} : layout);
  }
  return quantized;
}

testing::AssertionResult holds_codes_of(const Arena& arena, const std::vector<Bytes>& memory,
                                        const Quantized& quantized, const Tensor& y) {
  std::vector<Bytes> wanted = arena.buffers();
  const Quantized expected = view_in(arena, wanted, quantized);
  for (std::int64_t row = 0; row < reference::row_count(y.shape); ++row) {
    reference::quantize_row(expected, row, y.dtype, reference::read_row(y, y.shape, row));
  }
  std::vector<Bytes> got = memory;
  const Quantized actual = view_in(arena, got, quantized);
  for (const auto& [name, member] :
       {std::pair{"amax", &Quantized::amax}, {"scale", &Quantized::scale}, {"codes", &Quantized::codes}}) {
    const Tensor& tensor = actual.*member;
    if (!tensor.present) continue;
    // NaNs may differ in their bits.
    for_each_address(tensor, [&](std::byte* element) {
      if (std::isnan(reference::load(tensor.dtype, element))) reference::store(tensor.dtype, element, reference::kNaN);
    });
    const std::size_t buffer = arena.find((quantized.*member).data).value().buffer;
    if (auto same = same_bytes({got[buffer]}, {wanted[buffer]}); !same) return same << " in " << name;
  }
  return testing::AssertionSuccess();
}

}  // namespace addnorm::test
