#include <cstring>

#include "harness/gpu.hpp"
#include "ops/common.hpp"
#include "stats/check.hpp"
#include "stats/plan.hpp"

namespace addnorm::bench {
namespace summaries {
namespace {

using namespace detail::stats;

// The members of a Statistics, in forms that add up over the rows.
std::vector<double> sums(std::span<const std::byte> data) {
  Statistics s;
  std::memcpy(&s, data.data(), sizeof s);
  std::vector<double> values;
  for (const std::int64_t count : {s.count, s.nans, s.infinities, s.zeros, s.saturated, s.below, s.above}) {
    values.push_back(static_cast<double>(count));
  }
  const auto count = static_cast<double>(s.count);
  values.insert(values.end(), {s.mean * count, s.rms * s.rms * count, (s.stddev * s.stddev + s.mean * s.mean) * count});
  return values;
}

std::vector<double> counts(std::span<const std::byte> data) {
  std::vector<std::int64_t> bins(data.size() / sizeof(std::int64_t));
  std::memcpy(bins.data(), data.data(), data.size());
  return {bins.begin(), bins.end()};
}

template <class T>
T* place(Layout& layout, std::string_view name, std::int64_t count, decltype(Use::decode) decode) {
  const Use use{.role = Role::total, .relative_error = 1e-5, .decode = decode};
  return static_cast<T*>(const_cast<void*>(layout.shared(name, use, DType::i8, {count * sizeof(T)}).data));
}

Footprint footprint_of(const StatisticsCall& call, const detail::Device& device) {
  CallViews views;
  require(check(call, views));
  const SummarizeArgs args = plan(call, views.x, device.sms).summarize;
  const auto blocks = static_cast<unsigned>(args.partials.blocks);
  return {.kernel = "::summarize<" + element_name(call.x.dtype),
          .shape = {.blocks = blocks, .threads_x = kThreads, .shared_bytes = shared_bytes(args.binning)},
          .block_bytes_in_flight = kStagingBytes,
          .launches = 2};
}

Call make(const Case& c, Layout& layout) {
  // A mean of 1 keeps the sum well away from 0, so that its relative error means something.
  StatisticsCall call{.x = matrix(c, layout, "x", {.mean = 1}, c.dtype, true),
                      .result = place<Statistics>(layout, "result", 1, sums),
                      .saturation = 2,
                      .dependent_launch = c.has("dependent_launch")};
  if (const std::int64_t bins = c.value("bins", 0); bins > 0) {
    call.histogram = {place<std::int64_t>(layout, "counts", bins, counts), static_cast<int>(bins), -4, 4};
  }
  return {.set_up = [=](Context&) { return addnorm::workspace_bytes(call); },
          .launch =
              [=](const Context& context, Stream stream) mutable {
                call.workspace = context.workspace;
                return addnorm::statistics(call, stream);
              },
          .reference = [=] { return reference::statistics(call); },
          .footprint = [=](const detail::Device& device) { return footprint_of(call, device); }};
}

}  // namespace
}  // namespace summaries

Family statistics_family() {
  return {.ops = {"statistics"},
          .options = {"pitch", "bins"},
          .has_backward = false,
          .roof = Roof::read,
          .make_call = summaries::make};
}

}  // namespace addnorm::bench
