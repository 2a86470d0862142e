#include "norm/backward.cuh"

#include "common/launch.cuh"
#include "norm/branch_backward.cuh"

namespace addnorm::detail {
namespace {

template <class V, class Args>
__device__ __forceinline__ void fetch_row(const Args& a, const GroupRow<V>& row, const Span<V>& span) {
  if (normalizes(a)) span.fetch(a.sum, row.in(a.sum));
  span.fetch(a.dy, row.in(a.dy));
  if (a.dsum.data != nullptr) span.fetch(a.dsum, row.in(a.dsum));
  if constexpr (kFused<Args>) {
    if (a.x.data != nullptr) span.fetch(a.x, row.in(a.x));
  }
}

template <class V, class Args>
__device__ __forceinline__ void park_parameters(const Args& a, const GroupRow<V>& row, const Span<V>& home) {
  // A loop, because reading a parameter of any type and alignment is a good deal of code.
#pragma unroll 1
  for (int which = 0; which < (kFused<Args> ? 3 : 1); ++which) {
    Operand parameter = a.weight;
    int slot = a.weight_slot;
    if constexpr (kFused<Args>) {
      if (which > 0) {
        parameter = which == 1 ? a.gate : a.x_bias;
        slot = parameter.slot;
        if (slot == kUnstaged) continue;
      }
    }
    parameter.slot = kUnstaged;
    typename V::Values values;
    read_parameter(parameter, which == 0 ? weight_offset(a) : kNoOffset, row, home, slot, values);
    home.park(slot, values);
  }
}

template <class V, class Args>
__device__ __forceinline__ void differentiate(const Args& a, const GroupRow<V>& row, const Span<V>& home,
                                              const Span<V>& span, const SavedStatistics& saved, const RowSums* known,
                                              Team<V::kLanes, true>& team, Columns<V>& columns) {
  typename V::Values d;
  if constexpr (kFused<Args>) {
    const float row_gate = a.row_gate && span.has_cols() ? load_scalar(a.gate.dtype, row.in(a.gate)) : 0.0F;
    if (a.normalizes) {
      through_norm(a, row, home, span, saved, known, team, columns, d);
    } else {
      span.read(a.dy, row.in(a.dy), [&](int i, float dy) { d[i] = dy; });
    }
    through_branch(a, row, home, span, row_gate, d);
  } else {
    through_norm(a, row, home, span, saved, known, team, columns, d);
    if (V::kAccess == Access::general && a.dresidual.data != nullptr) span.store(a.dresidual, row.in(a.dresidual), d);
  }
  span.store(a.dx, row.in(a.dx), d);
  if constexpr (V::kAccess == Access::general) {
    flush(a, a.dweight, row, span, columns.dweight);
    flush(a, a.dbias, row, span, columns.dbias);
  }
}

// Adds up the block's teams in a fixed order, so that one row of partial sums per block leaves the chip.
template <class V>
__device__ __forceinline__ void merge_teams(const BackwardArgs& a, const Span<V>& span, const typename V::Values& sums,
                                            unsigned first_col, float* partials) {
  using Quad = Pack<F32, 4>;
  const int block_cols = a.layout.warps * a.layout.span_cols;
  char* table = ptx::shared_memory() + a.layout.staging_start;
  const auto cell = [&](unsigned team, int col) { return table + (team * block_cols + col) * sizeof(float); };

  __syncthreads();  // The table overlays every span's slots.
  const int span_start = static_cast<int>(threadIdx.x / kWarpSize) * a.layout.span_cols;
#pragma unroll
  for (int i = 0; i < V::kThreadCols; i += 4) {
    if (span.holds(i)) Quad::of(&sums[i]).store(cell(threadIdx.y, span_start + span.col(i)));
  }
  __syncthreads();

  const int end = min(block_cols, static_cast<int>(a.layout.cols - first_col));
  const int threads = static_cast<int>(blockDim.x * blockDim.y);
#pragma unroll 1
  for (int col = 4 * static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x); col < end; col += 4 * threads) {
    float total[4] = {};
#pragma unroll 4
    for (unsigned team = 0; team < blockDim.y; ++team) {
      Quad::load(cell(team, col)).unpack(0, [&](int i, float sum) { total[i] += sum; });
    }
    Quad::of(total).store(reinterpret_cast<char*>(partials + first_col + col));
  }
}

template <class V, class Args>
__device__ __forceinline__ void merge_gradients(const Args& a, const Span<V>& home, const Columns<V>& columns,
                                                unsigned first_col, std::int64_t partial_start) {
  const auto merge = [&](const typename V::Values& sums, float* partials) {
    if (partials != nullptr) merge_teams(a, home, sums, first_col, partials + partial_start);
  };
  if constexpr (kFused<Args>) {
    typename V::Values dx_bias{};
    typename V::Values dgate{};
    if (a.dx_bias_partials != nullptr) home.unpark(a.dx_bias.slot, dx_bias);
    if (a.dgate_partials != nullptr) home.unpark(a.dgate.slot, dgate);
    merge(dx_bias, a.dx_bias_partials);
    merge(dgate, a.dgate_partials);
  }
  merge(columns.dweight, a.dweight_partials);
  merge(columns.dbias, a.dbias_partials);
}

}  // namespace

// Persistent. A thread keeps the same columns over all its team's rows, so parameter gradients add up in registers,
// while the next rows arrive in a ring of slots.
template <class V, class Args>
__global__ void __launch_bounds__(backward_block_threads(V::kAccess, V::kThreadCols), 1)
    norm_backward(const __grid_constant__ Args a) {
  using Index = typename V::Index;
  const auto items = static_cast<Index>(a.items);
  Team<V::kLanes, true> team(a.layout);
  team.connect();
  ptx::wait_for_previous_kernel();

#pragma unroll 1
  for (Index item = team.cluster(); item < items; item += team.clusters()) {
    Index partial_row = item;
    const auto tile_start = static_cast<unsigned>(divide(partial_row, a.tiles) * a.layout.tile_cols);
    Index group_number = partial_row;
    const Index partition = divide(group_number, a.partitions);
    const Group<V> group(a.groups, group_number);
    const Span<V> span(a.layout, team.span(), tile_start, true);
    const auto rows = static_cast<Index>(a.group_rows.value);
    const auto row_step = static_cast<Index>(a.partitions.value * blockDim.y);

    const Index first_row = partition * blockDim.y + uniform<V::kLanes>(threadIdx.y);
    const StatisticsReader<V> statistics(a, group);

    Columns<V> columns;
    if constexpr (kFused<Args>) clear_branch_sums(a, span);
    float loaded = statistics.load(first_row);
    int stage = 0;
    // The first turns only fill the ring.
#pragma unroll 1
    for (Index ahead = first_row;; ahead += row_step) {
      const GroupRow<V> row{group, ahead - (a.stages - 1) * row_step};
      if (__any_sync(kAllLanes, ahead < rows)) {
        fetch_row(a, {group, ahead}, span.at_stage(stage * a.stage_bytes, ahead < rows));
      } else if (!__any_sync(kAllLanes, row.row < rows)) {
        break;
      }
      ptx::commit_copies();
      stage = stage + 1 == a.stages ? 0 : stage + 1;
      if (row.row < first_row) continue;

      if (row.row == first_row || (V::kAccess == Access::general && a.varying_parameters)) {
        park_parameters(a, row, span.at_stage(0, row.row < rows));
      }
      const SavedStatistics saved = statistics.share(loaded);
      loaded = statistics.load(row.row + row_step);
      const RowSums* known = nullptr;
      if (takes_streamed_rows(V::kChoice) && a.row_sums != nullptr)
        known = reinterpret_cast<const RowSums*>(a.row_sums) + (group_number * rows + row.row);
      await_oldest(a.stages);
      differentiate(a, row, span, span.at_stage(stage * a.stage_bytes, row.row < rows), saved, known, team, columns);
      __syncwarp();  // The next fetch reuses this stage.
    }

    // Not sooner: the next kernel's blocks would sit waiting on the SMs that the margin leaves free.
    if (item + static_cast<Index>(team.clusters()) >= items) ptx::let_next_kernel_start();
    const unsigned first_col = tile_start + (team.span() - threadIdx.x / kWarpSize) * a.layout.span_cols;
    merge_gradients(a, span, columns, first_col, partial_row * a.partial_cols);
    __syncthreads();  // The next item's fetches overwrite the table.
  }
}

template <class Args>
cudaError_t launch_backward(const KernelChoice& kernel, const LaunchShape& shape, const Args& args,
                            const Queue& queue) {
  return with_variant<has_backward_kernel<kFused<Args>>>(
      kernel, [&]<class V>(V) { return launch_kernel<norm_backward<V, Args>>(shape, args, queue); });
}

template cudaError_t launch_backward(const KernelChoice&, const LaunchShape&, const BackwardArgs&, const Queue&);
template cudaError_t launch_backward(const KernelChoice&, const LaunchShape&, const FusedBackwardArgs&, const Queue&);

}  // namespace addnorm::detail
