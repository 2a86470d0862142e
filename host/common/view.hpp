// Tensors in the one form that checks and plans work on.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "addnorm/status.hpp"
#include "addnorm/tensor.hpp"
#include "common/errors.hpp"

namespace addnorm::detail {

// Always four axes, padded in front with 1: three of rows, then the columns.
using Shape = std::array<std::int64_t, kMaxRank>;
inline constexpr int kColAxis = kMaxRank - 1;

inline constexpr std::int64_t kMaxCols = INT32_MAX;
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 37;  // These two keep every grid within CUDA's limit.
inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 35;

constexpr std::int64_t row_count(const Shape& shape) { return shape[0] * shape[1] * shape[2]; }

// std::array's own comparison is a call to memcmp.
constexpr bool equal(const Shape& a, const Shape& b) {
  return a[3] == b[3] && a[2] == b[2] && a[1] == b[1] && a[0] == b[0];
}

// All zeros for an absent operand, but for the shape, which is then not read.
struct View {
  const char* name = nullptr;  // Null if the operand is absent.
  char* data = nullptr;
  Shape shape;
  Shape strides{};         // In bytes; 0 wherever the extent is 1, so broadcasting needs no further step.
  std::int64_t begin = 0;  // Its bytes lie between these addresses, which are equal if it has no elements.
  std::int64_t end = 0;
  int element_bytes = 0;
  DType dtype = DType::f32;
  bool writable = false;
  bool gapless = false;  // Row-major without gaps, apart from axes that repeat.
  bool dense = false;    // The same, and none does.

  explicit operator bool() const { return name != nullptr; }
  [[nodiscard]] bool empty() const { return begin == end; }
  [[nodiscard]] std::int64_t address() const { return reinterpret_cast<std::intptr_t>(data); }

  // Sets `begin` and `end`, from offsets. Unsigned, so that an absurd pointer wraps here and is refused later.
  void cover(std::int64_t first, std::int64_t last) {
    begin = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data) + first);
    end = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data) + last);
  }
};

inline constexpr View kAbsent{};

// What View::gapless holds, for a view that has been changed.
bool is_gapless(const View& view);

// What a tensor's shape must be, given the call's.
enum class Fit : std::uint8_t {
  same,
  broadcast,
  codes,      // The same, in an 8-bit type.
  per_row,    // One fp32 value for each row.
  per_group,  // fp32; the same, or with the row axes made one.
  scalar,     // One fp32 value.
};

// The tensor that gives a call its shape.
struct Lead {
  const char* name;
  const Tensor& tensor;
  const View& view = kAbsent;  // Where it is described, which an Rng needs. Operands must be fitted to its shape.
};

// These check a tensor's type, shape and strides, but not its pointer.
Status describe_lead(const Lead& lead, View& view);
Status describe_any(const Lead& lead, View& view);  // Also a scalar, and a last axis of any length.

// The steps of describe(), in order. Refusals are put into words out of line, so that a valid call carries none of it.

constexpr bool allows(Fit fit, DType dtype) {
  if (fit >= Fit::per_row) return dtype == DType::f32;
  return fit == Fit::codes ? dtype >= DType::e4m3 && dtype <= DType::i8 : dtype <= DType::bf16;
}
[[gnu::cold]] Status refuse_dtype(const char* name, DType dtype, Fit fit);

// Each of these serves one kind of valid tensor, and says whether this was one. In order of cost: a dense vector of
// `cols`; one with the type, shape and strides of a model that has been described; a dense one that is not empty.
bool convert_vector(const char* name, const Tensor& tensor, std::int64_t cols, View& view);
bool convert_like(const char* name, const Tensor& tensor, const Lead& model, View& view);
bool convert(const char* name, const Tensor& tensor, View& view);
// Finishes any tensor that convert() has turned down.
Status measure(const char* name, const Tensor& tensor, View& view);

// Gives the view the row axes of `shape`, if it has them or a single one in their place.
bool spread_over_rows(const Shape& shape, View& view);
// The same for one value per row, with or without a last axis of 1.
bool spread_as_column(const Shape& shape, View& view);

[[gnu::always_inline]] inline bool fit_to(const Shape& shape, Fit fit, View& view) {
  const auto repeats_to = [&](int axis) { return view.shape[axis] == 1 || view.shape[axis] == shape[axis]; };
  if (fit == Fit::broadcast) return repeats_to(0) && repeats_to(1) && repeats_to(2) && repeats_to(3);
  if (fit == Fit::per_row) return spread_as_column(shape, view);
  if (fit == Fit::per_group) return spread_over_rows(shape, view);
  return fit == Fit::scalar ? equal(view.shape, {1, 1, 1, 1}) : equal(view.shape, shape);
}
[[gnu::cold]] Status refuse_shape(const char* name, const Tensor& tensor, Fit fit, const Lead& lead);

// Like describe_lead(), for the other operands. An absent tensor leaves `view` absent, and costs one test.
[[gnu::always_inline]] inline Status describe(const char* name, const Tensor& tensor, Fit fit, const Lead& lead,
                                              const Shape& shape, View& view) {
  if (!tensor.present) return {};
  if (!allows(fit, tensor.dtype)) return refuse_dtype(name, tensor.dtype, fit);
  if (fit == Fit::broadcast && convert_vector(name, tensor, shape[kColAxis], view)) return {};
  if (fit <= Fit::broadcast && convert_like(name, tensor, lead, view)) return {};
  if (!convert(name, tensor, view)) ADDNORM_TRY(measure(name, tensor, view));
  return fit_to(shape, fit, view) ? Status{} : refuse_shape(name, tensor, fit, lead);
}

// Scratch memory, for the checks that operands get too.
inline View describe_bytes(const char* name, void* data, std::int64_t bytes) {
  View view{.name = name,
            .data = static_cast<char*>(data),
            .shape = {1, 1, 1, bytes},
            .strides = {0, 0, 0, 1},
            .element_bytes = 1,
            .writable = true,
            .gapless = true,
            .dense = true};
  view.cover(0, bytes);
  return view;
}

// "[4, 8]", for messages.
[[gnu::cold]] std::array<char, 96> to_text(const Dims& dims);

// Refuses a gradient that sums over an axis along which its parameter varies.
[[gnu::always_inline]] inline Status check_gradient(const Tensor& gradient, const View& gradient_view,
                                                    const Tensor& parameter, const View& parameter_view) {
  if (!gradient_view) return {};
  const auto wrong = [&](int axis) { return parameter_view.strides[axis] != 0 && gradient_view.shape[axis] == 1; };
  if (!wrong(0) && !wrong(1) && !wrong(2) && !wrong(3)) return {};
  return Status(kInvalid, "%s has shape %s, which sums over an axis along which %s, of shape %s, varies",
                gradient_view.name, to_text(gradient.shape).data(), parameter_view.name,
                to_text(parameter.shape).data());
}

}  // namespace addnorm::detail
