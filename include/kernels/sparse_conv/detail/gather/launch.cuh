// gather_rows on the GPU: a thread sums one run of channels over a row's taps.
//
// Its gradient uses no atomics, so that its bits repeat. It sorts the map's entries by their input rows, and sums each
// input's as a segment.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/neighbor_map/detail/segments/launch.cuh>
#include <kernels/sparse_conv/detail/gather/validate.hpp>
#include <kernels/sparse_conv/detail/row_map.cuh>
#include <kernels/sparse_conv/detail/segments/reductions.cuh>

namespace kernels {
namespace detail::sparse_conv {

template <class T>
static __global__ void gather_taps(row_map map, const compute_t<T>* weights, run_matrix<const T> input,
                                   run_matrix<T> output) {
  await_previous_kernel();
  output.for_each_run(map.rows.used(), [&](std::int64_t row, int channel) {
    run_sums<T> sums = {};
    map.gather(
        row, [&](std::uint32_t source) { return input.load(source, channel); },
        [&](int tap, std::uint32_t, const run_of<T>& run) {
          sums.add(run, weights != nullptr ? weights[row * map.taps + tap] : 1);
        });
    output.store(row, channel, round_pack<T>(sums.values));
  });
}

template <class T>
struct gather_workspace {
  neighbor_map::segment_sort sort;
  std::int32_t *members, *starts;
  row_segments readers;  ///< of each input
  neighbor_map::segment_slices<run_sums<format_t<T>>> slices;

  gather_workspace(carver& memory, const gather_rows_backward_args<T>& args)
      : sort(memory, args.out_rows * args.taps, args.in_rows),
        members(memory.take<std::int32_t>(sort.shape.count)),
        starts(memory.take<std::int32_t>(args.in_rows + 1)),
        readers{.rows = sort.shape.count,
                .segments = args.in_rows,
                .members = members,
                .starts = starts,
                .segment_count = args.in_count},
        slices(memory, readers, args.channels) {}
};

}  // namespace detail::sparse_conv

template <element T>
std::size_t workspace_bytes(const gpu&, const gather_rows_backward_args<T>& args) {
  using namespace detail::sparse_conv;
  return validate_shape(args).ok() ? detail::carved_bytes<gather_workspace<T>>(args) : 0;
}

template <element T>
static status gather_rows(const gpu& executor, const gather_rows_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  const run_matrix output(as_format(args.output), args.output_stride, args.channels);
  auto launch = make_launcher(executor);
  launch(gather_taps<format_t<T>>, launch.looping_over(args.out_rows * output.runs_per_row()), forward_map(args),
         args.weights, run_matrix(as_format(args.input), args.input_stride, args.channels), output);
  return launch.result(check.call());
}

template <element T>
static status gather_rows_backward(const gpu& executor, const gather_rows_backward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  carver memory(executor.workspace.data);
  const gather_workspace<T> work(memory, args);
  const segment_sum<format_t<T>> sum = {{as_format(args.d_output), args.d_output_stride, args.channels},
                                        {as_format(args.d_input), args.d_input_stride, args.channels},
                                        nullptr,
                                        args.weights,
                                        static_cast<unsigned>(args.taps)};
  auto launch = make_launcher(executor);
  const row_map map = forward_map(args);
  neighbor_map::sort_into_segments<0>(launch, work.sort, {map.rows, map.taps, map.entries, map.sources}, work.members,
                                      work.starts);
  neighbor_map::reduce_by_slices(launch, sum, work.readers, work.slices);
  return launch.result(check.call());
}

}  // namespace kernels
