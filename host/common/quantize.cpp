#include "common/quantize.hpp"

#include <cmath>
#include <utility>

#include "common/errors.hpp"

namespace addnorm::detail {
namespace {

int group_log2(Scaling scaling) {
  return scaling < Scaling::per_32 ? kWholeRowLog2 : 5 + static_cast<int>(scaling) - static_cast<int>(Scaling::per_32);
}

Status check_options(const Quantized& q) {
  if (q.scaling > Scaling::per_128) {
    return {kInvalid, "quantized.scaling is %d, which is no Scaling", static_cast<int>(q.scaling)};
  }
  if (!(q.cap > 0)) return {kInvalid, "quantized.cap is %g; it must be positive", static_cast<double>(q.cap)};
  if (!std::isnormal(q.min_scale) || q.min_scale < 0) {
    return {kInvalid, "quantized.min_scale is %g; it must be finite and at least FLT_MIN",
            static_cast<double>(q.min_scale)};
  }
  const bool shapes_scale = std::isfinite(q.cap) || q.power_of_two || q.min_scale != Quantized{}.min_scale;
  if (q.scaling == Scaling::given && shapes_scale) {
    return {kInvalid, "quantized.scaling is `given`, so cap, min_scale and power_of_two must be left as they are"};
  }
  return {};
}

}  // namespace

Status describe(const Quantized& q, const Lead& lead, const Shape& shape, QuantizedViews& views) {
  if (!q.codes.present) {
    if (!q.scale.present && !q.amax.present) return {};
    return {kInvalid, "quantized.%s needs quantized.codes", q.scale.present ? "scale" : "amax"};
  }
  if (!q.scale.present) return {kInvalid, "quantized.scale is required with quantized.codes"};
  ADDNORM_TRY(check_options(q));
  ADDNORM_TRY(describe("quantized.codes", q.codes, Fit::codes, lead, shape, views.codes));
  ADDNORM_TRY(describe("quantized.amax", q.amax, Fit::scalar, lead, shape, views.amax));
  if (q.scaling == Scaling::given)
    return describe("quantized.scale", q.scale, Fit::scalar, lead, shape, views.given_scale);

  Shape groups = shape;
  groups[kColAxis] = ((shape[kColAxis] - 1) >> group_log2(q.scaling)) + 1;
  return describe("quantized.scale", q.scale, q.scaling == Scaling::per_row ? Fit::per_row : Fit::per_group, lead,
                  groups, views.found_scale);
}

Access code_access(const QuantizedViews& v) {
  const std::int64_t cols = v.codes.shape[kColAxis];
  if (!v.codes) return Access::aligned;
  if (!has_contiguous_rows(v.codes, cols) || !std::in_range<std::uint32_t>(v.found_scale.strides[kColAxis])) {
    return Access::general;
  }
  return has_aligned_rows(v.codes, cols) ? Access::aligned : Access::shifted;
}

QuantizeArgs make_quantize_args(const Quantized& q, const QuantizedViews& v, const RowSpace& rows) {
  const DType dtype = v.codes.dtype;
  return {.codes = rows.operand(v.codes),
          .scale = rows.operand(v.given_scale ? v.given_scale : v.found_scale),
          .amax = reinterpret_cast<int*>(v.amax.data),
          .group_log2 = group_log2(q.scaling),
          .given = q.scaling == Scaling::given,
          .power_of_two = q.power_of_two,
          .inverse_largest_code = 1.0 / (dtype == DType::e4m3   ? 448
                                         : dtype == DType::e5m2 ? 57344
                                                                : 127),
          .cap = q.cap,
          .min_scale = q.min_scale};
}

}  // namespace addnorm::detail
