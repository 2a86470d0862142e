#include "activation/steps.cuh"
#include "common/launch.cuh"
#include "common/quantize.cuh"
#include "common/team.cuh"

namespace addnorm::detail::activations {
namespace {

// One span of y, as a later kernel would read it back.
template <class V>
__device__ __forceinline__ void activate(const QuantizedArgs& a, const RowIndex<typename V::Index>& row,
                                         const Span<V>& span, typename V::Values& y) {
  span.fetch(a.x, row.in(a.x));
  if (a.up.data != nullptr) span.fetch(a.up, row.in(a.up));
  ptx::commit_copies();
  await_fetches();

  const auto read = [&](const Operand& stream, const Operand& bias) {
    if (bias.data == nullptr) return span.read(stream, row.in(stream), [&](int i, float value) { y[i] = value; });
    // The bias comes first: it may be fp32, and then loading it takes as many registers as y.
    span.read(span.locate(bias, row.in(bias), a.bias_slot), [&](int i, float term) { y[i] = term; });
    span.read(stream, row.in(stream), [&](int i, float value) { y[i] += value; });
  };
  // What is needed later waits in its own slot, so that a thread has one span in registers at a time.
  if (a.up_bias.data != nullptr) {
    read(a.up, a.up_bias);
    span.park(a.up.slot, y);
  }
  read(a.x, a.bias);
  if (holds_back(a.fn)) span.park(a.x.slot, y);
  evaluate<V>(a, y, y);

  if (a.up.data != nullptr && a.up_bias.data == nullptr) {
    span.read(a.up, row.in(a.up), [&](int i, float up) { y[i] *= up; });
  }
  // Half at a time, to spare registers.
#pragma unroll
  for (int first = 0; first < V::kThreadCols; first += V::kThreadCols / 2) {
    const auto multiply_by = [&](int slot, auto factor) {
      typename V::Values parked;
      span.unpark(slot, parked);
#pragma unroll
      for (int i = first; i < first + V::kThreadCols / 2; ++i) y[i] *= factor(parked[i]);
    };
    if (a.up_bias.data != nullptr) multiply_by(a.up.slot, [](float up) { return up; });
    if (holds_back(a.fn)) multiply_by(a.x.slot, [](float x) { return ReluSquared::held_back(x); });
  }
  as_stored(span, a.value_type, y);
}

}  // namespace

// y = fn(x + bias) * (up + up_bias);  codes = y / scale.
//
// A team (see row_layout.hpp) keeps one tile of a row in registers. With a scale per row it takes the whole row. If
// that is several tiles, it learns the maximum on its way back to the first, and then computes the others again.
template <class V>
__global__ void __launch_bounds__(quantized_sm_threads(V::kAccess), 1)
    activation_quantized(const __grid_constant__ QuantizedArgs a) {
  using Index = typename V::Index;
  Team<V::kLanes, false> team(a.layout);
  Index row_number = static_cast<Index>(team.cluster()) * blockDim.y + threadIdx.y;
  const auto own_tile = static_cast<unsigned>(divide(row_number, a.row_teams));
  const bool has_row = row_number < static_cast<Index>(a.rows.count);
  const RowIndex<Index> row(a.rows, row_number);
  const QuantizeArgs& q = a.quantization;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  team.connect();

  const int more_tiles = takes_tiles(V::kChoice) ? a.team_tiles - 1 : 0;
  float most = 0;
#pragma unroll 1
  for (int turn = -more_tiles; turn <= more_tiles; ++turn) {
    const Span<V> span(a.layout, team.span(), (own_tile + abs(turn)) * a.layout.tile_cols, has_row);
    typename V::Values y;
    activate(a, row, span, y);
    if (turn < 0) {
      most = ptx::max_or_nan(most, Magnitudes<V>(span, y).of_thread());
    } else {
      if (a.y.data != nullptr) span.store(a.y, row.in(a.y), y);
      quantize(q, span, row.in(q.codes), row.in(q.scale), y,
               [&](float own) { return most = turn > 0 ? most : team.max(ptx::max_or_nan(most, own)); });
    }
    __syncwarp();  // The next tile reuses the slots.
  }
}

cudaError_t launch(const KernelChoice& kernel, const LaunchShape& shape, const QuantizedArgs& args,
                   const Queue& queue) {
  return with_variant<has_quantized_kernel>(
      kernel, [&]<class V>(V) { return launch_kernel<activation_quantized<V>>(shape, args, queue); });
}

}  // namespace addnorm::detail::activations
