// The thread map of the plain forward kernel and the backward one; Walk in launch.hpp has the terms.
//
// threadIdx.x is a lane of a span, and threadIdx.y counts a block's strips, team after team. A thread keeps its columns
// and walks down its team's rows, so it loads a bias once and adds up a bias gradient in registers.
#pragma once

#include <cuda_runtime.h>

#include "activation/launch.hpp"
#include "common/index.cuh"
#include "common/ptx.cuh"
#include "common/span.cuh"

namespace addnorm::detail::activations {

// A full-size operand, and where the walker's group starts in it. Finding that once spares each row the work.
struct Track {
  const Operand& operand;
  char* start;
};

// A span of one row, at its stage of the ring.
template <class V>
struct Row {
  typename V::Index number;
  Span<V> span;

  [[nodiscard]] __device__ __forceinline__ char* in(const Track& track) const {
    return track.start + times(number, track.operand.step);
  }
  __device__ __forceinline__ void fetch(const Track& track) const { span.fetch(track.operand, in(track)); }
  __device__ __forceinline__ void read(const Track& track, typename V::Values& values) const {
    span.read(track.operand, in(track), [&](int i, float value) { values[i] = value; });
  }
  // May pass through x's slot, so x must have been read.
  __device__ __forceinline__ void store(const Track& track, const typename V::Values& values) const {
    span.store(track.operand, in(track), values);
  }
};

// A thread's place in an item.
template <class V>
struct Place {
  using Index = typename V::Index;

  int team = static_cast<int>(threadIdx.y);
  Index strip;
  Index group;
  Index first_row;
  unsigned span;
  bool has_strip;

  __device__ __forceinline__ Place(const Walk& walk, Index item) {
    strip = item * static_cast<Index>(walk.block_strips.value) + divide(team, walk.block_strips);
    has_strip = strip < static_cast<Index>(walk.strips);
    group = has_strip ? strip : 0;
    span = static_cast<unsigned>(divide(group, walk.spans));
    first_row = divide(group, walk.partitions) * walk.teams + team;
  }
};

// One team's share of a strip.
template <class V>
class Walker {
  using Index = typename V::Index;
  using Values = typename V::Values;

 public:
  __device__ __forceinline__ Walker(const ForwardArgs& a, const Place<V>& place)
      : a_(a),
        group_(a.walk.groups, place.group),
        span_(a.walk.layout, place.span, 0, place.has_strip),
        first_row_(place.first_row),
        x_(track(a.x)),
        up_(track(a.up)) {}

  [[nodiscard]] __device__ __forceinline__ Track track(const Operand& operand) const {
    return {operand, group_.in(operand)};
  }

  // Its slots from the first on.
  [[nodiscard]] __device__ __forceinline__ const Span<V>& span() const { return span_; }

  // Calls use(row) for each row in turn, once x, up and whatever fetch_more(row) asked for have arrived. Past the
  // group's last row, a row reads as zeros and stores nothing.
  template <class Fetch, class Use>
  __device__ __forceinline__ void for_each_row(int stages, Fetch fetch_more, Use use) const {
    const Walk& walk = a_.walk;
    const auto rounds = static_cast<Index>(walk.rounds);
    const auto round_rows = static_cast<Index>(walk.round_rows);
    const Index rows_beyond = static_cast<Index>(walk.last_row) - first_row_ - (rounds - 1) * round_rows;
    const int last_cols = rows_beyond > 0 ? kSpanCols : rows_beyond == 0 ? walk.last_row_cols : 0;
    int stage = 0;
    Span<V> staged = span_;
    const auto row_of = [&](Index round) {
      return Row<V>{first_row_ + round * round_rows, staged.cut_to(round == rounds - 1 ? last_cols : kSpanCols)};
    };

    fetch_bias(a_.bias);
    fetch_bias(a_.up_bias);
    // The first turns only fill the ring.
#pragma unroll 1
    for (Index round = 1 - stages; round < rounds; ++round) {
      if (round + stages - 1 < rounds) {
        const Row<V> ahead = row_of(round + stages - 1);
        ahead.fetch(x_);
        if (a_.up.data != nullptr) ahead.fetch(up_);
        fetch_more(ahead);
      }
      ptx::commit_copies();
      stage = stage == stages - 1 ? 0 : stage + 1;
      staged = staged.at_stage((stage == 0 ? 1 - stages : 1) * walk.stage_bytes, true);
      if (round < 0) continue;

      await_oldest(stages);
      if (round == 0) {
        park_bias(a_.bias);
        park_bias(a_.up_bias);
      }
      use(row_of(round));
      __syncwarp();  // The next fetch reuses this stage.
    }
  }

  // With their biases added.
  __device__ __forceinline__ void read_x(const Row<V>& row, Values& x) const { read(row, x_, a_.bias, x); }
  __device__ __forceinline__ void read_up(const Row<V>& row, Values& up) const { read(row, up_, a_.up_bias, up); }

 private:
  __device__ __forceinline__ void read(const Row<V>& row, const Track& track, const Operand& bias,
                                       Values& values) const {
    row.read(track, values);
    if (bias.data == nullptr) return;
    Values biases;
    span_.unpark(bias.slot, biases);
#pragma unroll
    for (int i = 0; i < kThreadCols; ++i) values[i] += biases[i];
  }

  __device__ __forceinline__ void fetch_bias(const Operand& bias) const {
    if (bias.data == nullptr) return;
    if (a_.walk.bias_cols.value == 0) return span_.fetch_parameter(bias, group_.in(bias));
    // One that repeats is gathered, and parked at once.
    Values biases;
#pragma unroll
    for (int i = 0; i < kThreadCols; ++i) {
      int col = span_.col(i);
      biases[i] = load_scalar(bias.dtype, bias.data + times(Index{divide(col, a_.walk.bias_cols)}, bias.col_stride));
    }
    span_.park(bias.slot, biases);
  }

  // Leaves it in its slot, but shifted into place and in fp32.
  __device__ __forceinline__ void park_bias(const Operand& bias) const {
    if (bias.data == nullptr || a_.walk.bias_cols.value != 0) return;
    Values biases;
    span_.read_fetched(bias, group_.in(bias), [&](int i, float value) { biases[i] = value; });
    span_.park(bias.slot, biases);
  }

  const ForwardArgs& a_;
  RowIndex<Index> group_;
  Span<V> span_;
  Index first_row_;
  Track x_;
  Track up_;
};

}  // namespace addnorm::detail::activations
