// Where a tensor's pieces lie, and how they reach a thread. launch.hpp says what they are.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "common/element.cuh"
#include "common/index.cuh"
#include "common/ptx.cuh"
#include "stats/launch.hpp"

namespace addnorm::detail::stats {

template <class T>
using Bits = std::conditional_t<T::kBytes == 2, std::uint16_t, std::uint32_t>;

template <class T>
inline constexpr int kTileSize = (kChunkBytes / T::kBytes) * kTileChunks;

__device__ __forceinline__ unsigned bytes_past_chunk(const char* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kChunkBytes;
}

// Finds pieces in a sequence whose rank is at most kRank.
template <int kRank>
struct Finder {
  using Index = std::conditional_t<kRank == 0 || kRank == kLongIndex, std::int64_t, int>;
  static constexpr int kAtOnce = kRank == kLongIndex ? 2 : 16;  // More would run out of registers.

  // Piece first + i. What depends only on `first` is computed once for a batch.
  __device__ __forceinline__ static const char* chunk(const Pieces& pieces, Index first, int i) {
    // Summed as numbers, since the compiler would add a pointer last, and so for each chunk.
    const auto start = reinterpret_cast<std::uintptr_t>(pieces.chunks.first) + std::int64_t{first} * kChunkBytes;
    const std::uintptr_t place = jump(pieces.chunks, first + i, start);
    return reinterpret_cast<const char*>(place & -std::uintptr_t{kChunkBytes}) + i * kChunkBytes;
  }

  template <class T>
  __device__ __forceinline__ static const char* leftover(const Pieces& pieces, Index first, int i) {
    const Sequence& leftovers = pieces.leftovers;
    // One row has a tile of leftovers only if it has no chunks.
    if constexpr (kRank == 0) return leftovers.first + times(first, leftovers.step) + times(i, leftovers.step);
    Index n = first + i;
    const char* place = jump(leftovers, n, leftovers.first + times(n, leftovers.step));
    // The chunks lie before it if its row has reached a multiple of 16.
    const auto col = static_cast<unsigned>(divide(n, leftovers.jumps[0].period));
    return bytes_past_chunk(place) <= col * T::kBytes ? place + pieces.skipped_bytes : place;
  }

 private:
  template <class Address>
  __device__ __forceinline__ static Address jump(const Sequence& sequence, Index n, Address place) {
#pragma unroll
    for (int axis = 0; axis < (kRank < kRowAxes ? kRank : kRowAxes); ++axis) {
      Index periods = n;
      divide(periods, sequence.jumps[axis].period);
      place += times(periods, sequence.jumps[axis].gap);
    }
    return place;
  }
};

// Calls `body` with the first of these finders that serves the sequence, or else with the one that serves any.
template <int... kRanks, class Body>
__device__ __forceinline__ void with_finder(const Sequence& sequence, Body body) {
  if (!((sequence.rank <= kRanks && (body(Finder<kRanks>{}), true)) || ...)) body(Finder<kLongIndex>{});
}

template <class T>
__device__ __forceinline__ const char* single_address(const Pieces& pieces, int single) {
  using Any = Finder<kLongIndex>;
  if (single < pieces.chunk_singles) {
    const int byte = single * T::kBytes;
    return Any::chunk(pieces, std::int64_t{pieces.chunk_tiles} * kTileChunks, byte / kChunkBytes) + byte % kChunkBytes;
  }
  const std::int64_t in_tiles = std::int64_t{pieces.tiles - pieces.chunk_tiles} * kTileSize<T>;
  return Any::leftover<T>(pieces, in_tiles, single - pieces.chunk_singles);
}

// A thread's own part of shared memory, which holds its next batch.
template <class T>
class Slot {
 public:
  [[nodiscard]] __device__ __forceinline__ char* chunk(int k) const { return start_ + k * kThreads * kChunkBytes; }

  // This lane's pieces of a tile, which are every 32nd. They have arrived after ptx::wait_copies().
  __device__ __forceinline__ void fetch(const Pieces& pieces, unsigned tile) const {
    if (tile < pieces.chunk_tiles) {
      with_finder<0, 1, 2, 3>(pieces.chunks, [&](auto finder) { copy(finder, pieces, tile); });
    } else if (tile < pieces.tiles) {
      with_finder<0, 1, 2>(pieces.leftovers, [&](auto finder) { gather(finder, pieces, tile - pieces.chunk_tiles); });
    }
    ptx::commit_copies();
  }

 private:
  [[nodiscard]] __device__ __forceinline__ char* element(unsigned i) const {
    return chunk(i % kBatchChunks) + i / kBatchChunks * T::kBytes;
  }

  template <class F>
  __device__ __forceinline__ void copy(F /*finder*/, const Pieces& pieces, typename F::Index tile) const {
#pragma unroll F::kAtOnce
    for (int k = 0; k < kBatchChunks; ++k) {
      ptx::copy_async<false>(chunk(k), F::chunk(pieces, tile * kTileChunks + lane_, k * kWarpSize), kChunkBytes);
    }
  }

  template <class F>
  __device__ __forceinline__ void gather(F /*finder*/, const Pieces& pieces, typename F::Index tile) const {
#pragma unroll F::kAtOnce
    for (int i = 0; i < kTileSize<T> / kWarpSize; ++i) {
      const char* source = F::template leftover<T>(pieces, tile * kTileSize<T> + lane_, i * kWarpSize);
      *reinterpret_cast<Bits<T>*>(element(i)) = *reinterpret_cast<const Bits<T>*>(source);
    }
  }

  char* start_ = ptx::keep(ptx::shared_memory() + threadIdx.x * kChunkBytes);
  int lane_ = ptx::keep(static_cast<int>(threadIdx.x % kWarpSize));
};

}  // namespace addnorm::detail::stats
