// Moves a span of a row (see row_layout.hpp) between global memory and its lanes' registers.
//
// Inputs are copied asynchronously into a slot of shared memory, so bytes in flight cost no registers. A row that does
// not start on a 16-byte boundary is still moved in aligned chunks, and shifted into place on its way through the slot.
// Slots belong to one span, so nothing here waits for another warp. Whole warps make every call together.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "common/element.cuh"
#include "common/index.cuh"
#include "common/ptx.cuh"
#include "common/row_layout.hpp"
#include "common/team.cuh"

namespace addnorm::detail {

// The compile-time side of a KernelChoice.
template <Access kAccessOf, DType kMain, int kLanesOf, int kThreadColsOf>
struct Variant {
  static constexpr KernelChoice kChoice{kAccessOf, kMain, kLanesOf, kThreadColsOf};
  static constexpr Access kAccess = kAccessOf;
  static constexpr int kLanes = kLanesOf;
  static constexpr int kThreadCols = kThreadColsOf;
  static constexpr int kPackCols = kChunkBytes / size_of(kMain);
  using Stream = std::conditional_t<kAccess == Access::general, AnyType, Element<kMain>>;
  // Parameters may be fp32 beside any main type.
  using Parameter = std::conditional_t<kAccess == Access::general || kMain == DType::f32, Stream, F32Or<Stream>>;
  using Index = std::conditional_t<kAccess == Access::general, std::int64_t, int>;
  using Values = float[kThreadCols];
};

// Makes all fetches visible.
__device__ __forceinline__ void await_fetches() {
  ptx::wait_copies<0>();
  __syncwarp();
}

// Waits for the oldest of the `stages` groups of fetches that are in flight.
__device__ __forceinline__ void await_oldest(int stages) {
  static_assert(kMaxStages == 4);
  if (stages == 4) {
    ptx::wait_copies<3>();
  } else if (stages == 3) {
    ptx::wait_copies<2>();
  } else if (stages == 2) {
    ptx::wait_copies<1>();
  } else {
    ptx::wait_copies<0>();
  }
  __syncwarp();
}

template <class V>
class Span {
  using Values = typename V::Values;
  using Parameter = typename V::Parameter;
  using Index = typename V::Index;
  static constexpr bool kAligned = V::kAccess == Access::aligned;
  static constexpr int kLanes = V::kLanes;
  static constexpr int kSpanCols = kLanes * V::kThreadCols;           // At most.
  static constexpr bool kOneShift = kAligned || kLanes == kWarpSize;  // In all of a warp.
  static constexpr bool kReadsCache = V::kAccess != Access::general && kOneShift;
  // The compiler starts unconditional loads early, which takes registers.
  static constexpr bool kHasSpareRegisters = V::kThreadCols != kFullThreadCols;

 public:
  // Span `index` of the tile that starts at `tile_start`. Without a row it is empty: it reads zeros and stores nothing.
  __device__ __forceinline__ Span(const RowLayout& layout, unsigned index, unsigned tile_start, bool has_row)
      : lane_(ptx::keep(static_cast<int>(threadIdx.x % kLanes))),
        first_(ptx::keep(static_cast<int>(tile_start + uniform<kLanes>(index) * layout.span_cols))),
        cols_(ptx::keep(has_row ? max(0, min(layout.span_cols, static_cast<int>(layout.cols - first_))) : 0)),
        inner_(ptx::keep(first_ > 0 && static_cast<int>(layout.cols - first_) >= layout.span_cols + kThreadColsStep)),
        slots_(ptx::keep(ptx::shared_memory() + layout.staging_start +
                         (kLanes < kWarpSize ? threadIdx.y : threadIdx.y * layout.warps + threadIdx.x / kWarpSize) *
                             layout.span_bytes)) {}

  // The same columns, with slots that lie `bytes` further on.
  [[nodiscard]] __device__ __forceinline__ Span at_stage(int bytes, bool has_row) const {
    Span span = *this;
    span.slots_ = ptx::keep(slots_ + bytes);
    span.cols_ = has_row ? cols_ : 0;
    return span;
  }

  // The same span in a row that ends after at most `cols` of its columns.
  [[nodiscard]] __device__ __forceinline__ Span cut_to(int cols) const {
    Span span = *this;
    span.cols_ = min(cols_, cols);
    return span;
  }

  // Where a thread's value i lies in the span.
  [[nodiscard]] __device__ __forceinline__ int col(int i) const {
    return (lane_ + i / V::kPackCols * kLanes) * V::kPackCols + i % V::kPackCols;
  }

  // Where it lies in the row.
  [[nodiscard]] __device__ __forceinline__ unsigned row_col(int i) const { return first_ + col(i); }

  [[nodiscard]] __device__ __forceinline__ bool has_cols() const { return cols_ > 0; }

  // True in one thread per row.
  [[nodiscard]] __device__ __forceinline__ bool leads() const { return row_col(0) == 0 && has_cols(); }

  // Zeroes the values that lie past the span's end.
  __device__ __forceinline__ void clear_padding(Values& values) const {
    if (is_full()) return;
#pragma unroll
    for (int i = 0; i < V::kThreadCols; ++i) values[i] = holds(i) ? values[i] : 0.0F;
  }

  [[nodiscard]] __device__ __forceinline__ bool holds(int i) const {
    return col(kAligned ? i - i % V::kPackCols : i) - col(0) < cols_ - col(0);  // A constant against one register.
  }

  // Starts to copy a stream into its slot. Then come ptx::commit_copies(), await_fetches() and read().
  __device__ __forceinline__ void fetch(const Operand& stream, const char* row) const {
    copy_in<typename V::Stream, false>(stream, row, slots_ + stream.slot);
    // Without this, the compiler provides for a divided warp in all that follows.
    if constexpr (!kAligned) __syncwarp();
  }

  // Calls use(i, pack) for the first value i of each of the thread's packs. Without kZeroPadded, those past the span's
  // end may be anything.
  template <bool kZeroPadded = true, class Use>
  __device__ __forceinline__ void read_packs(const Operand& stream, const char* row, Use use) const {
    using T = typename V::Stream;
    const int offset = shift<T>(stream, row);
    if constexpr (kZeroPadded) trim<T>(stream.dtype, slots_ + stream.slot, offset);
    load_packs<T, false>({row, stream.slot, offset, stream.dtype}, use);
  }

  // Calls use(i, value) for each of the thread's values.
  template <bool kZeroPadded = true, class Use>
  __device__ __forceinline__ void read(const Operand& stream, const char* row, Use use) const {
    read_packs<kZeroPadded>(stream, row, [&](int i, const auto& pack) { pack.unpack(i, use); });
  }

  __device__ __forceinline__ void fetch_parameter(const Operand& parameter, const char* row) const {
    copy_in<Parameter, true>(parameter, row, slots_ + parameter.slot);
  }

  // Where an operand's span can be read: in a slot, or if that is kUnstaged, in the row itself.
  struct Source {
    const char* row;
    int slot;
    int shift;
    DType dtype;
  };

  // A parameter that was not fetched is read straight from the cache, if the span's part of it is whole chunks.
  // Otherwise it is fetched now, into the slot `scratch`, which must be free.
  __device__ __forceinline__ Source locate(const Operand& parameter, const char* row, int scratch = 0) const {
    if (kAligned || parameter.slot != kUnstaged) return source_in(parameter, row, parameter.slot);
    if (kReadsCache && is_full() && shift<Parameter>(parameter, row) == 0) return source_in(parameter, row, kUnstaged);
    __syncwarp();
    copy_in<Parameter, true>(parameter, row, slots_ + scratch);
    ptx::commit_copies();
    await_fetches();
    return source_in(parameter, row, scratch);
  }

  template <bool kMayBeUnstaged = kReadsCache, class Use>
  __device__ __forceinline__ void read(const Source& parameter, Use use) const {
    load_packs<Parameter, kMayBeUnstaged>(parameter, [&](int i, const auto& pack) { pack.unpack(i, use); });
  }

  // Both steps, for one that fetch_parameter() has brought.
  template <class Use>
  __device__ __forceinline__ void read_fetched(const Operand& parameter, const char* row, Use use) const {
    read<false>(source_in(parameter, row, parameter.slot), use);
  }

  // Keeps a thread's values in a slot, to spare their registers.
  __device__ __forceinline__ void park(int slot, const Values& values) const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < V::kThreadCols; i += 4)
      parking(slot, i) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
  }

  __device__ __forceinline__ void unpark(int slot, Values& values) const {
#pragma unroll
    for (int i = 0; i < V::kThreadCols; i += 4) {
      const float4 quad = parking(slot, i);
      values[i] = quad.x;
      values[i + 1] = quad.y;
      values[i + 2] = quad.z;
      values[i + 3] = quad.w;
    }
  }

  // Asks the L2 cache for the span's place in `row`, `cols_ahead` columns on.
  __device__ __forceinline__ void prefetch(const RowLayout& layout, const Operand& stream, const char* row,
                                           int cols_ahead) const {
    constexpr int kLineBytes = 128;
    const int size = bytes_of<typename V::Stream>(stream.dtype);
    const int own = lane_ * (size == 2 ? kLineBytes / 2 : kLineBytes / 4);
    const unsigned col = first_ + cols_ahead + own;
    if (own < layout.span_cols && col < static_cast<unsigned>(layout.cols)) {
      ptx::prefetch_to_l2(row + times(static_cast<Index>(col), stream.col_stride));
    }
  }

  // Unless the kernel is the aligned one, this goes through the first slot, which must be free.
  __device__ __forceinline__ void store(const Operand& stream, char* row, const Values& values) const {
    begin_store(stream, row, 0, packs_of(values));
    end_store(stream, row, 0);
  }

  // The aligned kernel writes in the first half. The others fill `slot` there, and write only in the second.
  // pack_of(type, i) gives the pack that starts with value i.
  template <class PackOf>
  __device__ __forceinline__ void begin_store(const Operand& stream, char* row, int slot, PackOf pack_of) const {
    if constexpr (!kAligned) __syncwarp();
    char* target = kAligned ? start<typename V::Stream>(stream, row) : slots_ + slot;
    with_type<typename V::Stream>(stream.dtype, [&]<class U>(U type) {
#pragma unroll
      for (int i = 0; i < V::kThreadCols; i += V::kPackCols) {
        const auto pack = pack_of(type, i);
        if (!kAligned || holds(i)) pack.store(pack_at<U>(target, i));
      }
    });
  }

  __device__ __forceinline__ static auto packs_of(const Values& values) {
    return [&]<class U>(U, int i) { return Pack<U, V::kPackCols>::of(&values[i]); };
  }

  __device__ __forceinline__ void end_store(const Operand& stream, char* row, int slot) const {
    if constexpr (!kAligned) {
      __syncwarp();
      copy_out<typename V::Stream>(stream, row, slots_ + slot);
    }
  }

  // `encode(i)` gives the codes of values i to i + 3. A pack's are too few for a chunk, so they gather in the first
  // slot, which must be free.
  template <class Encode>
  __device__ __forceinline__ void stage_codes(Encode encode) const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < V::kThreadCols; i += V::kPackCols) {
      if constexpr (V::kPackCols == 8) {
        *reinterpret_cast<uint2*>(pack_at<Code>(slots_, i)) = {encode(i), encode(i + 4)};
      } else {
        *reinterpret_cast<std::uint32_t*>(pack_at<Code>(slots_, i)) = encode(i);
      }
    }
  }

  __device__ __forceinline__ void store_staged_codes(const Operand& codes, char* row) const {
    __syncwarp();
    copy_out<Code>(codes, row, slots_);
  }

 private:
  template <class T>
  static constexpr int kMostChunks = (V::kThreadCols * T::kBytes + kChunkBytes - 1) / kChunkBytes;

  [[nodiscard]] __device__ __forceinline__ bool is_full() const { return cols_ == kSpanCols; }

  template <class T>
  __device__ __forceinline__ static bool contiguous(const Operand& operand) {
    return V::kAccess != Access::general || operand.col_stride.bytes() == bytes_of<T>(operand.dtype);
  }

  template <class T, class Byte>
  __device__ __forceinline__ Byte* start(const Operand& operand, Byte* row) const {
    if constexpr (V::kAccess != Access::general && !std::is_same_v<T, F32Or<typename V::Stream>>) {
      return row + std::size_t{first_} * T::kBytes;
    } else {
      return row + times(static_cast<Index>(first_), operand.col_stride);
    }
  }

  [[nodiscard]] __device__ __forceinline__ float4& parking(int slot, int i) const {
    return reinterpret_cast<float4*>(slots_ + slot)[lane_ + i / 4 * kLanes];
  }

  __device__ __forceinline__ Source source_in(const Operand& parameter, const char* row, int slot) const {
    return {row, slot, shift<Parameter>(parameter, row), parameter.dtype};
  }

  // One address per thread, and constant offsets from it.
  template <class T, class Byte>
  __device__ __forceinline__ Byte* pack_at(Byte* span_start, int i) const {
    return span_start + static_cast<unsigned>(col(0) * T::kBytes) + i * kLanes * T::kBytes;
  }

  // How far into its slot the span starts: as far as it starts into a chunk. Spans are whole chunks apart.
  template <class T>
  __device__ __forceinline__ int shift(const Operand& operand, const char* row) const {
    if (kAligned || !contiguous<T>(operand)) return 0;
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(row) % kChunkBytes);
  }

  // Copies an element, or without one, a zero.
  __device__ __forceinline__ static void copy_element(char* to, const char* from, int size, bool exists = true) {
    if (size == 1) {
      *to = *from;
    } else if (size == 2) {
      *reinterpret_cast<std::uint16_t*>(to) = exists ? *reinterpret_cast<const std::uint16_t*>(from) : 0;
    } else {
      *reinterpret_cast<std::uint32_t*>(to) = exists ? *reinterpret_cast<const std::uint32_t*>(from) : 0;
    }
  }

  // Starts to copy a thread's chunks, the first of them `own` bytes into the slot, whose contents stop at `end`.
  // `bytes_of_chunk(left, at)` says how much to take of the one `at` bytes on, if `left` bytes are left at the first.
  // With `one_more`, the first lane adds the chunk that a shifted span runs into.
  template <class T, bool kReused, class Bytes>
  __device__ __forceinline__ static void copy_chunks(int size, const char* source, char* slot, int own, int end,
                                                     bool one_more, Bytes bytes_of_chunk) {
    const char* from =
        kAligned ? source + static_cast<unsigned>(own) : ptx::align_down(source + static_cast<unsigned>(own));
    char* to = slot + own;
    constexpr int kHalvesBytes = kSpanCols * 2;
    const int span_bytes = size == 2 ? kHalvesBytes : 2 * kHalvesBytes;
#pragma unroll
    for (int at = 0; at < kSpanCols * T::kBytes; at += kLanes * kChunkBytes) {
      if (at == kHalvesBytes && size == 2) break;
      ptx::copy_async<kReused>(to + at, from + at, bytes_of_chunk(end - own, at));
    }
    if (one_more && own == 0)
      ptx::copy_async<kReused>(to + span_bytes, from + span_bytes, bytes_of_chunk(end, span_bytes));
  }

  // Fills the slot with the span and then zeros. For a stream, that leaves the rest of its last chunk to trim().
  template <class T, bool kParameter>
  __device__ __forceinline__ void copy_in(const Operand& operand, const char* row, char* slot) const {
    const char* source = start<T>(operand, row);
    const int size = bytes_of<T>(operand.dtype);
    const int offset = shift<T>(operand, row);
    // An empty span must not reach even its first chunk.
    const int end = offset + (kAligned || cols_ > 0 ? cols_ * size : -kChunkBytes);
    const int own = lane_ * kChunkBytes;

    // Whole chunks will do for a stream if what they hold besides the span is the operand's too.
    const bool inner_row = reinterpret_cast<std::uintptr_t>(row) - operand.inner_rows_start < operand.inner_rows_bytes;
    const bool whole = kParameter ? (offset | end) % kChunkBytes == 0 : inner_ || inner_row;
    if (kAligned || (contiguous<T>(operand) && whole)) {
      return copy_chunks<T, kParameter>(size, source, slot, own, end, !kAligned && !kParameter,
                                        [](int left, int at) { return at < left ? kChunkBytes : 0; });
    }

    // A chunk can be cut short at its end, but not at its start: there, elements go one by one.
    int singly = kSpanCols;
    if (contiguous<T>(operand)) {
      copy_chunks<T, kParameter>(size, source, slot, own + (-offset & kChunkBytes), end, false,
                                 [](int left, int at) { return max(0, min(left - at, kChunkBytes)); });
      if (offset == 0) return;
      singly = (kChunkBytes - offset) / size;
    }
#pragma unroll 1
    for (int i = lane_; i < singly; i += kLanes) {
      copy_element(slot + offset + i * size, source + times(Index{i}, operand.col_stride), size, i < cols_);
    }
  }

  // Zeroes what the last chunk brought along from beyond the span.
  template <class T>
  __device__ __forceinline__ void trim(DType dtype, char* slot, int offset) const {
    if constexpr (!kAligned) {
      const unsigned end = offset + cols_ * bytes_of<T>(dtype);
#pragma unroll
      for (int k = 0; k < (kLanes < 8 ? 2 : 1); ++k) {
        const unsigned at = end + 2 * (lane_ + k * kLanes);
        const bool in_last_chunk = (at ^ end) / kChunkBytes == 0;
        if (in_last_chunk) *reinterpret_cast<std::uint16_t*>(slot + at) = 0;
      }
      __syncwarp();
    }
  }

  // Whole chunks where the target has them, and single elements before and after.
  template <class T>
  __device__ __forceinline__ void copy_out(const Operand& operand, char* row, const char* slot) const {
    const int size = bytes_of<T>(operand.dtype);
    char* target = start<T>(operand, row);
    const int bytes = cols_ * size;
    const int head = contiguous<T>(operand) ? min(bytes, -shift<T>(operand, row) & (kChunkBytes - 1)) : bytes;
    const int body = (bytes - head) & -kChunkBytes;
    const int own = lane_ * kChunkBytes;
    using Chunk = Pack<BF16, kChunkBytes / BF16::kBytes>;  // Any type whose loader shifts within a word.
    char* chunks = target + static_cast<unsigned>(head + own);
    Chunk::with_loader<kOneShift>(head, slot + own, [&](auto load) {
#pragma unroll
      for (int k = 0; k < kMostChunks<T>; ++k) {
        const int at = k * kLanes * kChunkBytes;
        if (k * kChunkBytes >= V::kThreadCols * size) break;
        if (at < body - own) load(at).store(chunks + at);
      }
    });
    copy_singly<T>(operand, target, slot, 0, head);
    copy_singly<T>(operand, target, slot, head + body, bytes);
  }

  // The slot's bytes from `first` to `end`, which are less than a chunk unless the kernel is the general one.
  template <class T>
  __device__ __forceinline__ void copy_singly(const Operand& operand, char* target, const char* slot, int first,
                                              int end) const {
    constexpr bool kAnyCount = V::kAccess == Access::general;
    const int size = bytes_of<T>(operand.dtype);
    const int own = first + lane_ * size;
#pragma unroll kAnyCount ? 1 : kChunkBytes
    for (int at = 0; at < (kAnyCount ? end - own : kChunkBytes); at += kLanes * size) {
      if (at >= end - own) continue;
      copy_element(contiguous<T>(operand) ? target + static_cast<unsigned>(own) + at
                                          : target + ((own + at) >> size / 2) * operand.col_stride.bytes(),
                   slot + own + at, size);
    }
  }

  // Loading depends on the size and the shift, and using on the type, so the two are kept apart to spare code; in
  // batches, to spare registers.
  template <class T, bool kMayBeUnstaged, class Use>
  __device__ __forceinline__ void load_packs(const Source& source, Use use) const {
    const DType dtype = source.dtype;
    with_size(T{}, dtype, [&]<class Sized>(Sized) {
      using Raw = Pack<std::conditional_t<Sized::kBytes == 4, F32, BF16>, V::kPackCols>;
      constexpr int kBatchCols = (V::kAccess == Access::general ? 32 : 64) / Sized::kBytes;
#pragma unroll
      for (int first = 0; first < V::kThreadCols; first += kBatchCols) {
        Raw batch[kBatchCols / V::kPackCols];
        const auto for_each_pack = [&](auto visit) {
#pragma unroll
          for (int i = first; i < first + kBatchCols && i < V::kThreadCols; i += V::kPackCols) {
            visit(i, batch[(i - first) / V::kPackCols]);
          }
        };
        if (!kMayBeUnstaged || source.slot != kUnstaged) {
          Raw::template with_loader<kOneShift>(source.shift, pack_at<Sized>(slots_ + source.slot, 0), [&](auto load) {
            for_each_pack([&](int i, Raw& raw) { raw = load(i * kLanes * Sized::kBytes); });
          });
        } else if (const char* from = source.row + std::size_t{first_} * Sized::kBytes;
                   !kAligned || (kHasSpareRegisters && is_full())) {
          for_each_pack([&](int i, Raw& raw) { raw = Raw::load(pack_at<Sized>(from, i)); });
        } else {
          for_each_pack([&](int i, Raw& raw) { raw = holds(i) ? Raw::load(pack_at<Sized>(from, i)) : Raw{}; });
        }
        with_type<Sized>(
            dtype, [&]<class U>(U) { for_each_pack([&](int i, const Raw& raw) { use(i, raw.template as<U>()); }); });
      }
    });
  }

  int lane_;
  unsigned first_;
  int cols_;
  int inner_;  // The row goes on for a chunk at both ends.
  char* slots_;
};

}  // namespace addnorm::detail
