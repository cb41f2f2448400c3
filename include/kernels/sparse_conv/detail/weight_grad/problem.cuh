// What the weight gradient's kernels read, and how they walk their lists of groups.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/neighbor_map/args.hpp>
#include <kernels/sparse_conv/detail/weight_grad/schedule.cuh>

namespace kernels::detail::sparse_conv {

template <class T>
struct weight_grad_problem {
  const T *input, *d_output;
  std::int64_t input_stride, d_output_stride;
  counted_rows in_rows;
  int in_channels, out_channels;
  bool input_aligned, d_output_aligned;  ///< every row, to 16 bytes
  plan_layout plan;
  grad_lists schedule;
  compute_t<T>* partial_sums;  ///< [blocks, height, width]

  KERNELS_DEVICE grad_piece piece() const { return schedule.pieces[block_index() / schedule.config.row_tiles]; }
  KERNELS_DEVICE int first_out_channel() const {
    return block_index() % schedule.config.row_tiles * schedule.config.height;
  }
  KERNELS_DEVICE int rows_in_use() const { return out_channels - first_out_channel(); }

  KERNELS_DEVICE compute_t<T>* partial_tile() const {
    compute_t<T>* tile = partial_sums + std::int64_t{block_index()} * schedule.config.height * schedule.config.width;
    // This keeps the compiler from working out the addresses before the main loop, and holding them in registers.
    asm volatile("" : "+l"(tile));
    return tile;
  }
};

/// Calls sum(steps, add) for each share of the steps that may be summed at once. It stores the sums in the block's
/// partial tile, or with `add` adds them to it.
template <int StepRows, class Sum>
KERNELS_DEVICE void in_bursts(int steps, Sum sum) {
  constexpr int interval = rows_between_additions / StepRows;
#pragma unroll 1
  for (int first = 0; first == 0 || first < steps; first += interval) sum(min(steps - first, interval), first > 0);
}

/// How many steps a piece makes, if a strip's pieces take `groups` groups each from its list, in rotation.
KERNELS_DEVICE int step_count(const grad_piece& piece, int groups) {
  return (ceil_div(piece.end - piece.begin, groups) + piece.turns - 1 - piece.turn) / piece.turns;
}

/// A thread's run of columns of the gradient.
struct input_run {
  int band, channel;  ///< in the last strip, the band may be past the taps

  KERNELS_DEVICE input_run(const grad_columns& columns, int column)
      : band(column / columns.pitch), channel(column % columns.pitch) {}
};

/// A group's 16 input rows under one tap, and its output rows. Null if it does not use the tap, or does not exist.
struct located_group {
  const std::int32_t *inputs, *outputs;
  std::int32_t number;
};

/// Takes every `step`-th group of a piece's list. Locating a group takes two loads, of which the second needs the
/// first. So each call starts the second for the next group and the first for the one after, and waits for neither.
class group_walker {
 public:
  template <class Problem>
  KERNELS_DEVICE void start(const Problem& problem, const grad_piece& piece, int band, int first, int step) {
    places_ = band < problem.plan.taps ? problem.schedule.places_of(band) : nullptr;
    position_ = piece.begin + first;
    end_ = piece.end;
    step_ = step;
    next(problem);
    next(problem);
  }

  template <class Problem>
  KERNELS_DEVICE located_group next(const Problem& problem) {
    const int tile = located_ / tile_groups;
    const int group = located_ & (tile_groups - 1);
    const int tile_row = group * group_rows;
    const located_group found = {
        uses_group(place_, group) ? problem.plan.inputs_of(tile, tap_of(place_)) + tile_row : nullptr,
        located_ != no_group ? problem.plan.outputs_of(tile) + tile_row : nullptr, located_};
    located_ = listed_;
    place_ = located_ != no_group && places_ != nullptr ? places_[located_ / tile_groups] : 0;
    listed_ = position_ < end_ ? problem.schedule.groups[position_] : no_group;
    position_ += step_;
    return found;
  }

 private:
  const std::int32_t* places_ = nullptr;
  int position_ = 0, end_ = 0, step_ = 0;
  std::int32_t listed_ = no_group, located_ = no_group;
  std::int32_t place_ = 0;
};

/// Stores N adjacent sums, or with `add`, adds them to what this thread stored there before.
template <class Compute, int N>
KERNELS_DEVICE void store_partial_run(Compute* target, const Compute (&sums)[N], bool add) {
  pack<Compute, N> totals = {};
  if (add) totals = load_aligned<N>(target);
#pragma unroll
  for (int i = 0; i < N; ++i) totals.set(i, totals.get(i) + sums[i]);
  store_aligned<N>(target, totals);
}

/// The same for 16 rows of a warp's tensor-core results, which start at `row` and `column` of the block's tile.
template <int Width, int Count>
KERNELS_DEVICE void store_partial_fragments(float* tile, int row, int column, int rows_in_use, float (&sums)[Count],
                                            bool add = false) {
  const auto each_pair = [&](auto use) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own_row = row + lane_index() / 4 + 8 * half;
      if (own_row >= rows_in_use) continue;
      float* target = tile + own_row * Width + column + lane_index() % 4 * 2;
#pragma unroll
      for (int i = 0; i < Count / 4; ++i) use(*reinterpret_cast<float2*>(target + 8 * i), sums + 4 * i + 2 * half);
    }
  };
  // Every load comes before any store, so that they are in flight together.
  if (add) {
    each_pair([](float2 earlier, float* pair) {
      pair[0] += earlier.x;
      pair[1] += earlier.y;
    });
  }
  each_pair([](float2& place, const float* pair) { place = float2{pair[0], pair[1]}; });
}

}  // namespace kernels::detail::sparse_conv
