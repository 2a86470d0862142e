// The rules for a call's pointers, and for operands that share a buffer.
#pragma once

#include <array>
#include <cstddef>
#include <tuple>

#include "addnorm/status.hpp"
#include "common/errors.hpp"
#include "common/view.hpp"

namespace addnorm::detail {

template <std::size_t kCount>
using Views = std::array<const View*, kCount>;

// Views for the functions below, which pass over the absent ones.
template <std::size_t kCount>
struct Present : Views<kCount> {
  template <class... Rest>
  explicit Present(const Rest&... views) : Views<kCount>{&views...} {}
};

template <class... Rest>
Present(const Rest&...) -> Present<sizeof...(Rest)>;

// The first of the views that passes the test, or null. There is no loop here, so once this is inlined each view lies
// at a known offset, and one that is absent costs a single comparison.
template <std::size_t kCount, class Test>
const View* find_view(const Views<kCount>& views, Test test) {
  const View* found = nullptr;
  std::apply([&](auto... view) { static_cast<void>(((test(*view) && (found = view, true)) || ...)); }, views);
  return found;
}

template <std::size_t kCount, class Test>
bool any_present(const Views<kCount>& views, Test test) {
  return std::apply([&](auto... view) { return ((*view && test(*view)) || ...); }, views);
}

template <std::size_t kCount>
bool any_present(const Views<kCount>& views) {
  return any_present(views, [](const View& /*view*/) { return true; });
}

// For an action that an absent view's zeros leave without effect. It saves a branch for each view.
template <std::size_t kCount, class Action>
void for_all(const Views<kCount>& views, Action action) {
  std::apply([&](auto... view) { (action(*view), ...); }, views);
}

template <std::size_t kCount, class Action>
void for_present(const Views<kCount>& views, Action action) {
  for_all(views, [&](const View& view) { return view ? action(view) : void(); });
}

// These two search, and are for what the quick tests below leave open.
bool share_bytes(const View& a, const View& b);
bool repeats_an_element(const View& view);

// How an operand may lie towards an output.
enum class Sharing : bool { none, in_place };

[[gnu::cold]] Status refuse_pointer(const View& view);
[[gnu::cold]] Status refuse_output(const View& output);
[[gnu::cold]] Status refuse_overlap(const View& written, const View& other, Sharing sharing);

inline bool has_bad_pointer(const View& view) {
  return (view.data == nullptr || (view.address() & (view.element_bytes - 1)) != 0) && !view.empty();
}

inline bool same_view(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && equal(a.shape, b.shape) && equal(a.strides, b.strides);
}

// Refuses `written` if it shares a byte with any of `others`. If it is among them, only those before it count.
template <std::size_t kCount>
Status check_apart(const View& written, const Views<kCount>& others, Sharing sharing = Sharing::none) {
  const View* const found = find_view(others, [&, begin = written.begin, end = written.end](const View& other) {
    if (other.end <= begin || end <= other.begin) [[likely]] {
      return false;
    }
    if (&other == &written) return true;
    return (sharing == Sharing::none || !same_view(written, other)) && share_bytes(written, other);
  });
  return found == nullptr || found == &written ? Status{} : refuse_overlap(written, *found, sharing);
}

inline Status check_output(const View& output) {
  if (has_bad_pointer(output)) return refuse_pointer(output);
  return output.writable && (output.dense || !repeats_an_element(output)) ? Status{} : refuse_output(output);
}

// Every pointer is non-null and aligned to its element. Every output is writable and shares no byte with itself or
// with another operand, except that each of `outputs` may be the very same view as one of `inputs`. Absent views pass.
template <std::size_t kInputs, std::size_t kOutputs = 0, std::size_t kExclusiveOutputs = 0,
          std::size_t kExclusiveInputs = 0>
Status check_memory(const Views<kInputs>& inputs, const Views<kOutputs>& outputs,
                    const Views<kExclusiveOutputs>& exclusive_outputs,
                    const Views<kExclusiveInputs>& exclusive_inputs = {}) {
  const View* const bad = find_view(inputs, [](const View& view) { return view && has_bad_pointer(view); });
  if (bad != nullptr) return refuse_pointer(*bad);
  for (const View* input : exclusive_inputs) {
    if (input->empty()) continue;
    if (has_bad_pointer(*input)) return refuse_pointer(*input);
    ADDNORM_TRY(check_apart(*input, outputs));
    ADDNORM_TRY(check_apart(*input, exclusive_outputs));
  }
  for (const View* output : outputs) {
    if (output->empty()) continue;
    ADDNORM_TRY(check_output(*output));
    ADDNORM_TRY(check_apart(*output, inputs, Sharing::in_place));
    ADDNORM_TRY(check_apart(*output, outputs));
  }
  for (const View* output : exclusive_outputs) {
    if (output->empty()) continue;
    ADDNORM_TRY(check_output(*output));
    ADDNORM_TRY(check_apart(*output, inputs));
    ADDNORM_TRY(check_apart(*output, outputs));
    ADDNORM_TRY(check_apart(*output, exclusive_outputs));
  }
  return {};
}

}  // namespace addnorm::detail
