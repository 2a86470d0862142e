#include "norm/forward.cuh"

#include "common/launch.cuh"

namespace addnorm::detail {

// A team takes one row and keeps it in registers: one read, one write.
template <class V, class Args>
__global__ void __launch_bounds__(forward_sm_threads(V::kChoice, kFused<Args>), 1)
    norm_forward(const __grid_constant__ Args a) {
  using Index = typename V::Index;
  Team<V::kLanes, false> team(a.layout);
  auto item = static_cast<Index>(team.cluster());
  unsigned tile_start = 0;
  if constexpr (kFused<Args>) tile_start = static_cast<unsigned>(divide(item, a.tiles) * a.layout.tile_cols);
  const unsigned team_number = uniform<V::kLanes>(threadIdx.y);
  const Index row_number = item * blockDim.y + team_number;
  const bool has_row = row_number < static_cast<Index>(a.rows.count);
  const Row<V> row(a.rows, row_number);
  const Span<V> span(a.layout, team.span(), tile_start, has_row);

  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  fetch_sum(a, row, span);
  const bool shares = V::kAccess != Access::aligned && a.shares_parameters;
  if (!shares || team_number == 0) {
    if (a.weight.slot != kUnstaged) span.fetch_parameter(a.weight, row.in(a.weight));
    if (a.bias.slot != kUnstaged) span.fetch_parameter(a.bias, row.in(a.bias));
  }
  if (row_number < static_cast<Index>(a.lookahead.rows)) {
    span.prefetch(a.layout, a.x, row.in(a.x) + a.lookahead.bytes, 0);
  }
  team.connect();

  typename V::Values values;
  read_sum(a, row, span, true, values);
  if (normalizes(a)) {
    const Normalizer normalizer =
        measure(a.spec, team, [&](const Frame& frame) { return moments(span, values, frame); });
    if (span.leads()) save_statistics<V>(a, row, normalizer);
    if (shares) __syncthreads();
    const int to_first_team = shares ? -static_cast<int>(team_number) * a.layout.span_bytes : 0;
    apply_norm(a, row, span.at_stage(to_first_team, true), normalizer, values);
  }
  store_outputs(a, row, span, values, [&](float magnitude) { return team.max(magnitude); });
}

template <class Args>
cudaError_t launch_forward(const KernelChoice& kernel, const LaunchShape& shape, const Args& args, const Queue& queue) {
  return with_variant<has_forward_kernel<kFused<Args>>>(
      kernel, [&]<class V>(V) { return launch_kernel<norm_forward<V, Args>>(shape, args, queue); });
}

template cudaError_t launch_forward(const KernelChoice&, const LaunchShape&, const ForwardArgs&, const Queue&);
template cudaError_t launch_forward(const KernelChoice&, const LaunchShape&, const FusedForwardArgs&, const Queue&);

}  // namespace addnorm::detail
