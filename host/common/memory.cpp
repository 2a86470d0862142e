#include "common/memory.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "common/errors.hpp"

namespace addnorm::detail {
namespace {

// Decides whether a sum of terms stride * i, each i in its own range, can equal a target. Two views share a byte just
// if it can, with one's strides added and the other's taken away. That is hard in general, but slices of one buffer
// leave a candidate or two at each stride.
class OffsetSearch {
 public:
  explicit OffsetSearch(std::int64_t target) : target_(target) {}

  void add(std::int64_t stride, std::int64_t lowest, std::int64_t highest) {
    target_ -= stride * (stride < 0 ? highest : lowest);  // Every term then runs upwards from 0.
    if (stride == 0 || lowest == highest) return;
    stride = std::abs(stride);
    int at = 0;
    while (at < count_ && terms_[at].stride > stride) ++at;
    if (at == count_ || terms_[at].stride != stride) {
      std::shift_right(terms_.begin() + at, terms_.begin() + ++count_, 1);
      terms_[at] = {stride, 0};
    }
    terms_[at].most += highest - lowest;
  }

  // Errs towards true if the search would take too long.
  bool may_hit() {
    for (int i = count_ - 1; i >= 0; --i) reach_[i] = reach_[i + 1] + terms_[i].stride * terms_[i].most;
    if (target_ < 0 || target_ > reach_[0]) return false;
    // The larger strides move in multiples of their common divisor; the smaller ones must make up the remainder.
    std::int64_t divisor = 0;
    for (int i = 0; i < count_; ++i) {
      divisor = std::gcd(divisor, terms_[i].stride);
      if (target_ % divisor > reach_[i + 1]) return false;
    }
    return search(0, target_);
  }

 private:
  bool search(int term, std::int64_t left) {
    if (term == count_) return left == 0;
    const auto [stride, most] = terms_[term];
    for (std::int64_t i = std::min(most, left / stride); i >= 0 && left - i * stride <= reach_[term + 1]; --i) {
      if (--budget_ < 0 || search(term + 1, left - i * stride)) return true;
    }
    return false;
  }

  struct Term {
    std::int64_t stride;
    std::int64_t most;
  };
  static constexpr int kMaxTerms = 2 * kMaxRank + 1;
  std::array<Term, kMaxTerms> terms_;                // Largest stride first.
  std::array<std::int64_t, kMaxTerms + 1> reach_{};  // Of the terms from here on.
  int count_ = 0;
  std::int64_t target_;
  int budget_ = 1 << 20;
};

}  // namespace

bool share_bytes(const View& a, const View& b) {
  if (a.empty() || b.empty()) return false;
  OffsetSearch search(b.address() - a.address());
  for (int axis = 0; axis < kMaxRank; ++axis) {
    search.add(a.strides[axis], 0, a.shape[axis] - 1);
    search.add(-b.strides[axis], 0, b.shape[axis] - 1);
  }
  search.add(1, 1 - b.element_bytes, a.element_bytes - 1);
  return search.may_hit();
}

bool repeats_an_element(const View& view) {
  // Two indices of one element differ first on some axis. Usually its stride steps over all the later axes.
  std::int64_t later_reach = 0;
  for (int axis = kColAxis; axis >= 0; --axis) {
    if (view.shape[axis] <= 1) continue;
    const std::int64_t stride = std::abs(view.strides[axis]);
    if (stride <= later_reach) {
      OffsetSearch search(0);
      search.add(stride, 1, view.shape[axis] - 1);
      for (int later = axis + 1; later < kMaxRank; ++later) {
        search.add(view.strides[later], 1 - view.shape[later], view.shape[later] - 1);
      }
      if (search.may_hit()) return true;
    }
    later_reach += stride * (view.shape[axis] - 1);
  }
  return false;
}

Status refuse_pointer(const View& view) {
  if (view.data == nullptr) return {kInvalid, "%s is null; to leave an operand out, pass Tensor{}", view.name};
  return {kInvalid, "%s is at %p, which is not aligned to its %d-byte elements", view.name,
          static_cast<void*>(view.data), view.element_bytes};
}

Status refuse_output(const View& output) {
  if (!output.writable) return {kInvalid, "%s is an output, but was built from a const pointer", output.name};
  return {kInvalid, "%s is an output, but overlaps itself: a stride is 0 or too small", output.name};
}

Status refuse_overlap(const View& written, const View& other, Sharing sharing) {
  return {kInvalid, "%s overlaps %s; %s", written.name, other.name,
          sharing == Sharing::in_place ? "in place, they must have the same pointer, dtype, shape and strides"
                                       : "it needs memory of its own"};
}

}  // namespace addnorm::detail
