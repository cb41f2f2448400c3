// reduce_segments and spread_segments on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/sparse_conv/detail/segments/reductions.cuh>
#include <kernels/sparse_conv/detail/segments/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

template <class T>
static __global__ void spread_to_rows(row_segments given, reduction kind, const std::int32_t* chosen_rows,
                                      run_matrix<const T> input, run_matrix<T> output) {
  await_previous_kernel();
  output.for_each_run(neighbor_map::used_rows(given), [&](std::int64_t row, int channel) {
    const std::int64_t segment = neighbor_map::segment_with(given, row);
    if (segment == no_neighbor) return output.store(row, channel, {});
    const run_of<T> run = input.load(segment, channel);
    if (kind == reduction::sum) return output.store(row, channel, run);
    const int count = kind == reduction::average ? neighbor_map::size_of_segment(given, segment) : 1;
    compute_t<T> values[vector_elements<T>];
#pragma unroll
    for (int i = 0; i < vector_elements<T>; ++i) {
      const bool is_passed_over = kind == reduction::max && channel + i < output.channels &&
                                  chosen_rows[segment * output.channels + channel + i] != row;
      values[i] = is_passed_over ? 0 : to_compute(run.get(i)) / static_cast<compute_t<T>>(count);
    }
    output.store(row, channel, round_pack<T>(values));
  });
}

template <class Reduction>
using slices_for = neighbor_map::segment_slices<typename Reduction::tally>;

}  // namespace detail::sparse_conv

template <element T>
std::size_t workspace_bytes(const gpu&, const reduce_segments_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (!neighbor_map::valid_segment_sizes(args.segments) || !neighbor_map::valid_channels(args.channels)) return 0;
  return args.kind == reduction::max ? carved_bytes<slices_for<segment_max<format_t<T>>>>(args.segments, args.channels)
                                     : carved_bytes<slices_for<segment_sum<format_t<T>>>>(args.segments, args.channels);
}

template <element T>
static status reduce_segments(const gpu& executor, const reduce_segments_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  const run_matrix input(as_format(args.input), args.input_stride, args.channels);
  const run_matrix output(as_format(args.output), args.output_stride, args.channels);
  carver memory(executor.workspace.data);
  auto launch = make_launcher(executor);
  const auto reduce = [&]<class Reduction>(const Reduction& how) {
    detail::neighbor_map::reduce_by_slices(
        launch, how, args.segments, detail::sparse_conv::slices_for<Reduction>(memory, args.segments, args.channels));
  };
  if (args.kind == reduction::max) {
    reduce(segment_max<format_t<T>>{input, output, args.chosen_rows});
  } else {
    reduce(segment_sum<format_t<T>>{input, output, args.kind == reduction::average ? args.segments.starts : nullptr});
  }
  return launch.result(check.call());
}

template <element T>
static status spread_segments(const gpu& executor, const spread_segments_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  const run_matrix output(as_format(args.output), args.output_stride, args.channels);
  auto launch = make_launcher(executor);
  launch(spread_to_rows<format_t<T>>, launch.looping_over(args.segments.rows * output.runs_per_row()), args.segments,
         args.kind, args.chosen_rows, run_matrix(as_format(args.input), args.input_stride, args.channels), output);
  return launch.result(check.call());
}

}  // namespace kernels
