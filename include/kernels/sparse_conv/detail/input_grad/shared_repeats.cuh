// The input gradient of a map in which a repeated row reads what its first row reads.
//
// All the rows at one coordinate pass their gradients to the same inputs, so those are added up first, in a copy of
// d_output. The convolution over the transposed map then reads that copy. In a submanifold map a row is its own centre
// tap, so the centre reads a second, unmerged copy, and a repeat has no other tap.
//
// Only the device knows whether there are repeats. So both convolutions are launched, the direct one and the one over
// the copy, and one of them is given a tile order with no tiles.
#pragma once

#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/neighbor_map/detail/repeats/validate.hpp>
#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/repeat_list.cuh>

namespace kernels::detail::sparse_conv {

template <class T>
struct repeat_routes {
  std::int64_t copied_rows;
  int tiles, pitch;
  T* copies;  ///< [copied_rows, pitch], in whole vectors: merged, then if symmetric unmerged
  keyed_index *direct_order, *copied_order;
  std::int32_t* copied_inputs;  ///< if symmetric, replaces the plan's input_rows

  template <class Args>
  repeat_routes(carver& memory, const Args& args)
      : copied_rows(args.first_rows == nullptr ? 0 : args.out_rows * (args.symmetric ? 2 : 1)),
        tiles(args.first_rows == nullptr ? 0 : static_cast<int>(ceil_div(std::int64_t{args.in_rows}, tile_rows))),
        pitch(round_up(static_cast<int>(args.out_channels), vector_elements<T>)),
        copies(memory.take<T>(copied_rows * pitch)),
        direct_order(memory.take<keyed_index>(tiles)),
        copied_order(memory.take<keyed_index>(tiles)),
        copied_inputs(memory.take<std::int32_t>(args.symmetric ? tiles * args.taps * tile_rows : 0)) {}
};

/// A block takes one place of the tile order, and a thread one row of its tile.
template <int Lazy>
static __global__ void __launch_bounds__(tile_rows)
    route_tiles(repeat_list list, plan_layout plan, keyed_index* direct_order, plan_layout copied) {
  await_previous_kernel();
  const bool any = list.listed.used() > 0;
  const keyed_index tile = plan.tile_order[block_index()];
  if (thread_index() == 0) {
    direct_order[block_index()] = any ? no_tile() : tile;
    copied.tile_order[block_index()] = any ? tile : no_tile();
  }
  if (!any || !list.symmetric || tile.index < 0) return;
  const std::int32_t row = plan.outputs_of(tile.index)[thread_index()];
  const bool repeat = row >= 0 && neighbor_map::is_repeat(list.first_rows, row);
  for (int position = 0; position < listed_taps(tile); ++position) {
    std::int32_t input = plan.inputs_of(tile.index, position)[thread_index()];
    if (tap_of(plan.taps_of(tile.index)[position]) == plan.taps / 2) {
      if (input >= 0) input += static_cast<std::int32_t>(list.rows.capacity);
    } else if (repeat) {
      input = no_neighbor;
    }
    copied.inputs_of(tile.index, position)[thread_index()] = input;
  }
}

template <class T>
static __global__ void copy_grads(repeat_list list, run_matrix<const T> d_output, run_matrix<T> copies) {
  await_previous_kernel();
  d_output.for_each_run(list.listed.used() > 0 ? list.rows.used() : 0, [&](std::int64_t row, int channel) {
    const auto values = d_output.load(row, channel);
    copies.store(row, channel, values);
    if (list.symmetric) copies.store(list.rows.capacity + row, channel, values);
  });
}

/// The threads of a coordinate's first repeat add all its rows, in their order.
template <class T>
static __global__ void merge_grads(repeat_list list, run_matrix<const T> d_output, run_matrix<T> copies) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  const std::int64_t listed = list.listed.used();
  d_output.for_each_run(listed, [&](std::int64_t start, int channel) {
    const std::int32_t first = list.first_at(start);
    if (start > 0 && list.first_at(start - 1) == first) return;
    // Doubling steps find the end of a long run sooner than the sum could, whose loads then need not wait for a test.
    std::int64_t end = start + 1;
    for (std::int64_t step = 1; step > 0;) {
      const bool inside = end + step <= listed && list.first_at(end + step - 1) == first;
      if (inside) end += step;
      step = inside ? 2 * step : step / 2;
    }
    compute_t<T> sums[n] = {};
    const auto add = [&](std::int32_t row) {
      const pack<T, n> values = d_output.load(row, channel);
#pragma unroll
      for (int i = 0; i < n; ++i) sums[i] += to_compute(values.get(i));
    };
    add(first);
#pragma unroll 4
    for (std::int64_t position = start; position < end; ++position) add(list.repeats[position]);
    copies.store(first, channel, round_pack<T>(sums));
  });
}

template <class T, class W>
repeat_list repeats_of(const sparse_conv_backward_args<T, W>& args) {
  return {{args.out_rows, args.out_count},
          {args.out_rows, args.repeat_count},
          args.first_rows,
          args.repeats,
          args.symmetric};
}

template <class T>
static void merge_repeats(launcher& launch, const repeat_list& list, run_matrix<const T> d_output,
                          run_matrix<T> copies) {
  const launch_shape shape = launch.looping_over(list.rows.capacity * copies.runs_per_row());
  launch(copy_grads<T>, shape, list, d_output, copies);
  launch(merge_grads<T>, shape, list, d_output, copies);
}

/// Fills the copies, and returns the plan that reads them. `plan` becomes the one that reads d_output itself.
template <class T, class W>
static plan_layout route_repeats(launcher& launch, const sparse_conv_backward_args<T, W>& args,
                                 const repeat_routes<format_t<T>>& routes, plan_layout& plan) {
  const repeat_list list = repeats_of(args);
  plan_layout copied = plan;
  copied.tile_order = routes.copied_order;
  if (args.symmetric) copied.input_rows = routes.copied_inputs;
  launch(route_tiles<0>, {plan.tiles, tile_rows}, list, plan, routes.direct_order, copied);
  plan.tile_order = routes.direct_order;
  merge_repeats<format_t<T>>(launch, list, {as_format(args.d_output), args.d_output_stride, args.out_channels},
                             {routes.copies, 0, routes.pitch});
  return copied;
}

}  // namespace kernels::detail::sparse_conv
