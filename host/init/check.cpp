#include "init/check.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/errors.hpp"
#include "common/memory.hpp"
#include "reference/scalar.hpp"

namespace addnorm::detail {
namespace {

using init::Distribution;
using Kind = Distribution::Kind;
using reference::kInfinity;

constexpr double kMaxStd = 1e38;  // Kernels hold up to sqrt(2) times as much in fp32.

const char* name_of(DType dtype) { return std::array{"f32", "f16", "bf16"}[static_cast<std::size_t>(dtype)]; }

const char* name_of(Kind kind) {
  return std::array{"constant", "uniform", "normal", "truncated_normal"}[static_cast<std::size_t>(kind)];
}

Status refuse(const init::Flaw& flaw) {
  return {kInvalid, "%s: %s is %.9g; it must be %s", flaw.function, flaw.argument, flaw.value, flaw.rule};
}

Status check_parameters(const Distribution& d) {
  if (d.flaw.function != nullptr) return refuse(d.flaw);
  if (d.kind > Kind::truncated_normal) {
    return refuse({"distribution", "kind", static_cast<double>(d.kind), "one of Kind's values"});
  }
  const char* name = name_of(d.kind);
  if (!std::isfinite(d.mean)) return refuse({name, d.kind == Kind::constant ? "value" : "mean", d.mean, "finite"});
  if (!(d.std >= 0 && d.std <= kMaxStd)) return refuse({name, "std", d.std, "from 0 to 1e38"});
  if (std::isnan(d.low)) return refuse({name, "low", d.low, "a number"});
  if (std::isnan(d.high)) return refuse({name, "high", d.high, "a number"});
  if (d.low > d.high) return {kInvalid, "%s: low is %.9g; it must not be above high, %.9g", name, d.low, d.high};
  if (d.kind == Kind::truncated_normal && d.std == 0 && (d.mean < d.low || d.mean > d.high)) {
    return {kInvalid, "%s: std is 0, so mean %.9g must lie in [%.9g, %.9g]", name, d.mean, d.low, d.high};
  }
  return {};
}

// The least finite value of the type that is not below `bound`, or one past its greatest.
double at_least(DType dtype, double bound) {
  bound = std::max(bound, -reference::max_finite(dtype));
  const double spacing = reference::ulp(dtype, bound);
  return std::ceil(bound / spacing) * spacing;
}

double at_most(DType dtype, double bound) { return 0 - at_least(dtype, -bound); }

Status find_range(const Distribution& d, DType dtype, StoredRange& range) {
  if (d.kind == Kind::constant || d.kind == Kind::normal) {
    range = {-reference::max_finite(dtype), reference::max_finite(dtype)};
    return {};
  }
  const bool open = d.kind == Kind::uniform && d.low < d.high;
  range = {at_least(dtype, d.low), at_most(dtype, open ? std::nextafter(d.high, -kInfinity) : d.high)};
  if (range.least <= range.greatest) return {};
  return {kInvalid,        "%s: from low to high, [%.9g, %.9g%c holds no %s value",
          name_of(d.kind), d.low,
          d.high,          open ? ')' : ']',
          name_of(dtype)};
}

// The value of the greatest magnitude that can be drawn.
double extreme(const Distribution& d) {
  const auto larger = [](double a, double b) { return std::abs(a) > std::abs(b) ? a : b; };
  if (d.kind == Kind::uniform) return larger(d.low, d.high);
  if (d.kind != Kind::truncated_normal || d.std == 0) return d.mean + std::copysign(kMaxSigmas * d.std, d.mean);
  // The further an interval lies from the mean, the faster the density falls within it.
  const double mode = std::clamp(d.mean, d.low, d.high);
  const double sigmas = std::abs(mode - d.mean) / d.std;
  const double reach = d.std * kMaxSigmas * kMaxSigmas / (sigmas + std::hypot(sigmas, kMaxSigmas));
  return larger(std::max(d.low, mode - reach), std::min(d.high, mode + reach));
}

Status check_overflow(const Distribution& d, DType dtype) {
  const double value = extreme(d);
  if (std::isfinite(reference::round_to(dtype, reference::round_to(DType::f32, value)))) return {};
  const bool spread = d.kind == Kind::normal || d.kind == Kind::truncated_normal;
  const Status subject = spread ? Status(kInvalid, "mean %.9g and std %.9g give values up to", d.mean, d.std)
                                : Status(kInvalid, d.kind == Kind::constant ? "value is"
                                                   : value < d.high         ? "low is"
                                                                            : "high is");
  return {kInvalid,
          "%s: %s %.9g, which overflows %s, whose largest value is %.9g",
          name_of(d.kind),
          subject.message(),
          value,
          name_of(dtype),
          reference::max_finite(dtype)};
}

}  // namespace

Status check_fill(const Tensor& tensor, const Distribution& distribution, const Rng& rng, FillViews& views) {
  const Lead lead{"tensor", tensor, views.tensor};
  ADDNORM_TRY(describe_any(lead, views.tensor));
  ADDNORM_TRY(describe(rng, 1, lead, views.rng));
  ADDNORM_TRY(check_parameters(distribution));
  ADDNORM_TRY(check_overflow(distribution, tensor.dtype));
  ADDNORM_TRY(find_range(distribution, tensor.dtype, views.range));
  return check_memory(std::array<const View*, 2>{&views.rng.seed, &views.rng.offset}, {},
                      std::array<const View*, 1>{&views.tensor});
}

}  // namespace addnorm::detail
