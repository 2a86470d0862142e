#include "common/launch.cuh"
#include "norm/forward.cuh"
#include "norm/streaming.cuh"

namespace addnorm::detail {

template <class V, class Args>
__device__ __forceinline__ void load_tile(const Args& a, const Row<V>& row, const Span<V>& span, bool stores,
                                          typename V::Values& sum) {
  fetch_sum(a, row, span);
  span.prefetch(a.layout, a.x, row.in(a.x), a.layout.tile_cols);
  if (a.residual.data != nullptr) span.prefetch(a.layout, a.residual, row.in(a.residual), a.layout.tile_cols);
  read_sum(a, row, span, stores, sum);
}

// A cluster takes one row of any width, and reads it twice: for the statistics, then for the outputs. A scale for the
// whole row takes a third reading in between. A lambda that is not inlined would put the row in local memory.
template <class V, class Args>
__global__ void __launch_bounds__(kMaxStreamingThreads, 1) norm_streamed_forward(const __grid_constant__ Args a) {
  Team<V::kLanes, false> team(a.layout);
  const Row<V> row(a.rows, team.cluster());
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  team.connect();

  typename V::Values values;
  const Normalizer normalizer = measure(
      a.spec, team, [&](const Frame& frame) __attribute__((always_inline)) {
        return sum_over_tiles<V>(
            a.layout, team.span(), [&](const Span<V>& span) __attribute__((always_inline)) {
              load_tile(a, row, span, false, values);
              return moments(span, values, frame);
            });
      });
  if (team.leads()) save_statistics<V>(a, row, normalizer);

  bool seeks_max = false;
  if constexpr (kFused<Args>) seeks_max = a.quantization.codes.data != nullptr && a.quantization.per_row();
  float most = 0;
#pragma unroll 1
  for (;; seeks_max = false) {
    for_each_tile<V>(
        a.layout, team.span(), [&](const Span<V>& span) __attribute__((always_inline)) {
          load_tile(a, row, span, !seeks_max, values);
          apply_norm(a, row, span, normalizer, values);
          if (!seeks_max) return store_outputs(a, row, span, values, [&](float) { return most; });
          as_stored(span, a.y.dtype, values);
          most = ptx::max_or_nan(most, Magnitudes<V>(span, values).of_thread());
        });
    if (!seeks_max) break;
    most = team.max(most);
  }
}

template <class Args>
cudaError_t launch_streamed_forward(const KernelChoice& kernel, const LaunchShape& shape, const Args& args,
                                    const Queue& queue) {
  return with_variant<(kFused<Args> ? has_fused_streaming_kernel : has_streaming_kernel<kFullThreadCols>)>(
      kernel, [&]<class V>(V) { return launch_kernel<norm_streamed_forward<V, Args>>(shape, args, queue); });
}

template cudaError_t launch_streamed_forward(const KernelChoice&, const LaunchShape&, const ForwardArgs&, const Queue&);
template cudaError_t launch_streamed_forward(const KernelChoice&, const LaunchShape&, const FusedForwardArgs&,
                                             const Queue&);

}  // namespace addnorm::detail
