#include "common/element.cuh"
#include "common/index.cuh"
#include "common/launch.cuh"
#include "common/rng.cuh"
#include "init/launch.hpp"
#include "init/sample.cuh"

namespace addnorm::detail {
namespace {

// A team's share of a row: its columns [begin, end), counted from the start of a Philox group.
template <class T>
struct Piece {
  static constexpr int kPackCols = kChunkBytes / T::kBytes;
  using Chunk = Pack<T, kPackCols>;
  using Bits = std::conditional_t<T::kBytes == 2, std::uint16_t, std::uint32_t>;

  std::int64_t group;
  char* start;  // Of column `begin`.
  int begin;
  int end;

  __device__ __forceinline__ Piece(const FillArgs& a, std::int64_t team) {
    const bool idle = team >= a.teams;
    std::int64_t piece = team;
    std::int64_t index = a.rng.first_group;
    start = a.data;
    if (a.rows.count > 1) {
      const std::int64_t neighbour = divide(team, a.neighbours);
      const RowIndex<std::int64_t> row(a.rows, idle ? 0 : a.across_rows ? neighbour : team);
      piece = a.across_rows ? team : neighbour;
      index = first_group(a.rng, row);
      start += row.offset(a.strides);
    }
    const std::int64_t col = piece * a.piece_cols - (index & (kDrawsPerGroup - 1));
    group = static_cast<std::int64_t>(static_cast<std::uint64_t>(index + col) / kDrawsPerGroup);
    begin = col < 0 ? static_cast<int>(-col) : 0;
    end = idle || col >= a.cols ? 0 : static_cast<int>(min(a.cols - col, std::int64_t{a.piece_cols}));
    if (end > 0) start += (col + begin) * a.col_stride;
  }

  [[nodiscard]] __device__ __forceinline__ int bytes_to_chunk() const {
    return static_cast<int>(-reinterpret_cast<std::uintptr_t>(start) % kChunkBytes);
  }

  [[nodiscard]] __device__ __forceinline__ bool is_whole_chunks(const FillArgs& a) const {
    return a.col_stride == T::kBytes && (bytes_to_chunk() | begin | (end & (kPackCols - 1))) == 0;
  }

  // Whole chunks where the row has them, and single elements before and after.
  __device__ __forceinline__ void copy_from(const char* slot, const FillArgs& a, int lane, int lanes) const {
    const int cols = max(end - begin, 0);
    const int head = a.col_stride == T::kBytes ? min(cols, bytes_to_chunk() / T::kBytes) : cols;
    const int body = (cols - head) & -kPackCols;
    const int skipped = (begin + head) * T::kBytes;
    const char* source = slot + (skipped & -kChunkBytes);
    char* target = start + head * T::kBytes;
    Chunk::with_loader(skipped & (kChunkBytes - 1), source, [&](auto load) {
#pragma unroll 1
      for (unsigned at = lane * kChunkBytes; at < static_cast<unsigned>(body * T::kBytes); at += lanes * kChunkBytes) {
        load(static_cast<int>(at)).store(target + at);
      }
    });
#pragma unroll 1
    for (int edge = lane; edge < cols - body; edge += lanes) {
      const int col = edge < head ? edge : edge + body;
      *reinterpret_cast<Bits*>(start + col * a.col_stride) = reinterpret_cast<const Bits*>(slot)[begin + col];
    }
  }
};

}  // namespace

// tensor[i] = sample(Philox(i / 4))[i % 4], for the row-major index i in the whole tensor.
//
// A team of up to a warp owns a piece of a row, and its lanes take turns at packs of 16 bytes. Packs follow Philox's
// groups, so no call is made twice. Where they do not also follow memory's chunks, they go through the team's slot of
// shared memory to be shifted into place.
template <Method kMethod, class T>
__global__ void __launch_bounds__(kFillThreads) fill_tensor(const __grid_constant__ FillArgs a) {
  constexpr int kPackCols = Piece<T>::kPackCols;
  const int lanes = 1 << a.lanes_log2;
  const int lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const Piece<T> piece(a, (std::int64_t{blockIdx.x} * kFillThreads + threadIdx.x) >> a.lanes_log2);
  char* slot = ptx::shared_memory() + (threadIdx.x >> a.lanes_log2) * a.slot_bytes;
  const bool direct = piece.is_whole_chunks(a);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  const Philox philox(a.rng);
  char* target = direct ? piece.start : slot;
#pragma unroll 1
  for (unsigned col = lane * kPackCols; col < static_cast<unsigned>(piece.end); col += lanes * kPackCols) {
    const std::int64_t group = piece.group + col / kDrawsPerGroup;
    float values[kPackCols];
#pragma unroll
    for (int i = 0; i < kPackCols / kDrawsPerGroup; ++i) {
      sample<kMethod>(a.sampler, philox(group + i), &values[i * kDrawsPerGroup]);
    }
    auto pack = Piece<T>::Chunk::of(values);
    if constexpr (kMethod != Method::constant && kMethod != Method::normal) pack = clamp(a.sampler, pack);
    pack.store(target + col * T::kBytes);
  }
  __syncwarp();
  if (!direct) piece.copy_from(slot, a, lane, lanes);
}

cudaError_t launch_fill(Method method, DType dtype, const LaunchShape& shape, const FillArgs& args,
                        const Queue& queue) {
  using enum Method;
  return with_constant<constant, uniform, normal, clipped_normal, central, tail>(method, [&]<class M>(M) {
    return with_constant<DType::f32, DType::f16, DType::bf16>(
        dtype, [&]<class D>(D) { return launch_kernel<fill_tensor<M::value, Element<D::value>>>(shape, args, queue); });
  });
}

}  // namespace addnorm::detail
