#include "common/view.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "common/errors.hpp"

namespace addnorm::detail {
namespace {

constexpr std::int64_t kMaxReach = std::int64_t{1} << 56;  // More than any address space; keeps offsets from wrapping.

// A table is quicker than size_of()'s comparisons.
int element_bytes(const Tensor& tensor) {
  static constexpr std::array kSizes{size_of(DType::f32),  size_of(DType::f16),  size_of(DType::bf16),
                                     size_of(DType::e4m3), size_of(DType::e5m2), size_of(DType::i8)};
  return kSizes[static_cast<std::size_t>(tensor.dtype)];
}

// Written only if the tensor is writable.
char* data_of(const Tensor& tensor) { return static_cast<char*>(const_cast<void*>(tensor.data)); }

bool have_one_layout(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || a.shape.rank != b.shape.rank || a.strides.rank != b.strides.rank) return false;
  std::int64_t differences = 0;
#pragma GCC unroll 1  // As a loop, it is vectorised.
  for (int axis = 0; axis < kMaxRank; ++axis) {
    differences |= (a.shape[axis] ^ b.shape[axis]) | (a.strides[axis] ^ b.strides[axis]);
  }
  return differences == 0;
}

void identify(const char* name, const Tensor& tensor, View& view) {
  view.name = name;
  view.data = data_of(tensor);
  view.element_bytes = element_bytes(tensor);
  view.dtype = tensor.dtype;
  view.writable = tensor.writable;
}

// Gives the view the row axes of `shape`, if its axes from `kFirst` on are those, or have a single one in their place.
template <int kFirst>
[[gnu::always_inline]] inline bool spread(const Shape& shape, View& view) {
  const auto extent = [&](int axis) { return kFirst + axis < kMaxRank ? view.shape[kFirst + axis] : 1; };
  if (extent(kColAxis) != shape[kColAxis]) return false;
  const bool same = extent(2) == shape[2] && extent(1) == shape[1] && extent(0) == shape[0];
  if (!same && (extent(2) != row_count(shape) || extent(1) != 1 || extent(0) != 1)) return false;
  const std::int64_t inner = view.strides[kFirst + 2];
  const std::int64_t middle = same ? view.strides[kFirst + 1] : inner * shape[2];
  const std::int64_t outer = same ? view.strides[kFirst] : middle * shape[1];
  const auto set = [&](int axis, std::int64_t stride) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = shape[axis] > 1 ? stride : 0;
  };
  set(0, outer);
  set(1, middle);
  set(2, inner);
  set(kColAxis, view.strides[kColAxis]);
  return true;
}

}  // namespace

Status refuse_dtype(const char* name, DType dtype, Fit fit) {
  const char* const allowed = fit >= Fit::per_row ? "f32" : fit == Fit::codes ? "e4m3, e5m2 or i8" : "f32, f16 or bf16";
  constexpr std::array kNames{"f32", "f16", "bf16", "e4m3", "e5m2", "i8"};
  if (dtype > DType::i8) return {kInvalid, "%s has dtype %d; it must be %s", name, static_cast<int>(dtype), allowed};
  return {kInvalid, "%s has dtype %s; it must be %s", name, kNames[static_cast<std::size_t>(dtype)], allowed};
}

bool is_gapless(const View& view) {
  std::int64_t dense_stride = view.element_bytes;
  for (int axis = kColAxis; axis >= 0; --axis) {
    if (view.strides[axis] == 0) continue;
    if (view.strides[axis] != dense_stride) return false;
    dense_stride *= view.shape[axis];
  }
  return true;
}

bool convert_vector(const char* name, const Tensor& tensor, std::int64_t cols, View& view) {
  if (tensor.shape.rank != 1 || tensor.strides.rank != 1) return false;
  if (tensor.shape[0] != cols || tensor.strides[0] != 1 || cols == 1) return false;
  identify(name, tensor, view);
  view.cover(0, cols * view.element_bytes);
  view.shape = {1, 1, 1, cols};
  view.strides[kColAxis] = view.element_bytes;
  view.gapless = view.dense = true;
  return true;
}

bool convert_like(const char* name, const Tensor& tensor, const Lead& model, View& view) {
  if (!model.view || !have_one_layout(tensor, model.tensor)) return false;
  const auto shift = reinterpret_cast<std::uintptr_t>(tensor.data) - reinterpret_cast<std::uintptr_t>(model.view.data);
  view = model.view;
  view.name = name;
  view.data = data_of(tensor);
  view.begin = static_cast<std::int64_t>(view.begin + shift);
  view.end = static_cast<std::int64_t>(view.end + shift);
  view.writable = tensor.writable;
  return true;
}

bool convert(const char* name, const Tensor& tensor, View& view) {
  const std::int64_t size = element_bytes(tensor);
  view.shape = {1, 1, 1, 1};
  const std::int64_t rank = tensor.shape.rank;
  if (rank < 0 || rank > kMaxRank || tensor.strides.rank != rank) return false;
  std::int64_t elements = 1;
#pragma GCC unroll 4
  for (int back = 1; back <= kMaxRank; ++back) {
    if (back > rank) break;
    const std::int64_t extent = tensor.shape.values[rank - back];
    if (extent == 1) continue;
    if (extent < 1 || tensor.strides.values[rank - back] != elements) return false;
    view.shape[kMaxRank - back] = extent;
    view.strides[kMaxRank - back] = static_cast<std::int64_t>(static_cast<std::uint64_t>(elements) * size);
    if (__builtin_mul_overflow(elements, extent, &elements)) return false;
  }
  if (elements > kMaxElements) return false;
  identify(name, tensor, view);
  view.cover(0, elements * size);
  view.gapless = view.dense = true;
  return true;
}

Status measure(const char* name, const Tensor& tensor, View& view) {
  const int rank = tensor.shape.rank;
  if (rank < 0 || rank > kMaxRank) return {kInvalid, "%s has %d axes; the most is %d", name, rank, kMaxRank};
  if (tensor.strides.rank != rank) {
    return {kInvalid, "%s has %d axes but %d strides", name, rank, tensor.strides.rank};
  }

  const int size = element_bytes(tensor);
  std::int64_t elements = 1;  // Not counting an empty axis.
  std::int64_t begin = 0;
  std::int64_t end = size;
  bool empty = false;
  for (int axis = 0, padded = kMaxRank - rank; axis < rank; ++axis, ++padded) {
    const std::int64_t extent = view.shape[padded] = tensor.shape[axis];
    empty |= extent == 0;
    if (extent == 0 || extent == 1) continue;
    if (extent < 0 || __builtin_mul_overflow(elements, extent, &elements) || elements > kMaxElements) {
      return {kInvalid, "%s has shape %s; no extent may be negative, nor their product above 2^37", name,
              to_text(tensor.shape).data()};
    }
    std::int64_t reach = 0;
    if (__builtin_mul_overflow(tensor.strides[axis], (extent - 1) * size, &reach) || reach > kMaxReach ||
        reach < -kMaxReach) {
      return {kInvalid, "%s has strides %s, which reach beyond any address space", name,
              to_text(tensor.strides).data()};
    }
    view.strides[padded] = tensor.strides[axis] * size;
    (reach < 0 ? begin : end) += reach;
  }
  identify(name, tensor, view);
  if (!empty) view.cover(begin, end);
  view.gapless = is_gapless(view);
  return {};
}

bool spread_over_rows(const Shape& shape, View& view) { return spread<0>(shape, view); }

bool spread_as_column(const Shape& shape, View& view) {
  const Shape column{shape[0], shape[1], shape[2], 1};
  return spread<0>(column, view) || (view.shape[0] == 1 && spread<1>(column, view));
}

Status refuse_shape(const char* name, const Tensor& tensor, Fit fit, const Lead& lead) {
  const char* const broken = fit == Fit::broadcast   ? "does not broadcast to"
                             : fit == Fit::per_row   ? "must hold one value per row of"
                             : fit == Fit::per_group ? "must hold one value per row and group of columns of"
                             : fit == Fit::scalar    ? "must hold one value, whatever"
                                                     : "must equal";
  return {kInvalid,  "%s has shape %s, which %s %s's shape %s", name, to_text(tensor.shape).data(), broken,
          lead.name, to_text(lead.tensor.shape).data()};
}

Status describe_any(const Lead& lead, View& view) {
  if (!lead.tensor.present) return {kInvalid, "%s is required", lead.name};
  if (!allows(Fit::same, lead.tensor.dtype)) return refuse_dtype(lead.name, lead.tensor.dtype, Fit::same);
  return convert(lead.name, lead.tensor, view) ? Status{} : measure(lead.name, lead.tensor, view);
}

[[gnu::flatten]] Status describe_lead(const Lead& lead, View& view) {
  ADDNORM_TRY(describe_any(lead, view));
  if (lead.tensor.shape.rank == 0 || view.shape[kColAxis] < 1 || view.shape[kColAxis] > kMaxCols) {
    return {kInvalid, "%s has shape %s; its last axis must have 1 to %" PRId64 " columns", lead.name,
            to_text(lead.tensor.shape).data(), kMaxCols};
  }
  if (row_count(view.shape) > kMaxRows) {
    return {kInvalid, "%s has shape %s; it may have at most 2^35 rows", lead.name, to_text(lead.tensor.shape).data()};
  }
  return {};
}

std::array<char, 96> to_text(const Dims& dims) {
  std::array<char, 96> text{'['};  // Room for four of the longest numbers.
  char* end = &text[1];
  for (int axis = 0; axis < dims.rank; ++axis) {
    end += std::snprintf(end, text.end() - end, "%s%" PRId64, axis > 0 ? ", " : "", dims[axis]);
  }
  *end = ']';
  return text;
}

}  // namespace addnorm::detail
