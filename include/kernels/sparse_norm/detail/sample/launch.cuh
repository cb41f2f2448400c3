// The sample norm on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/sparse_norm/detail/sample/kernels.cuh>
#include <kernels/sparse_norm/detail/sample/validate.hpp>

namespace kernels {
namespace detail::sparse_norm {

template <class T>
using moment_slices = neighbor_map::segment_slices<typename sample_moments<format_t<T>>::tally>;

template <class T>
struct sample_gradient_workspace {
  neighbor_map::segment_slices<typename sample_gradient_sums<format_t<T>>::tally> slices;
  sample_pairs<compute_t<T>> sums, means;

  sample_gradient_workspace(carver& memory, const row_segments& samples, std::int64_t channels)
      : slices(memory, samples, channels),
        sums{memory.take<compute_t<T>>(2 * samples.segments * channels), static_cast<int>(channels)},
        means{memory.take<compute_t<T>>(2 * samples.segments * channels), static_cast<int>(channels)} {}
};

template <class Workspace, class Args>
std::size_t sample_workspace_bytes(const Args& args) {
  const bool valid = neighbor_map::valid_segment_sizes(args.segments) && neighbor_map::valid_channels(args.channels);
  return valid ? carved_bytes<Workspace>(args.segments, args.channels) : 0;
}

}  // namespace detail::sparse_norm

template <element T>
std::size_t workspace_bytes(const gpu&, const sample_norm_forward_args<T>& args) {
  return detail::sparse_norm::sample_workspace_bytes<detail::sparse_norm::moment_slices<T>>(args);
}

template <element T>
std::size_t workspace_bytes(const gpu&, const sample_norm_backward_args<T>& args) {
  return detail::sparse_norm::sample_workspace_bytes<detail::sparse_norm::sample_gradient_workspace<T>>(args);
}

template <element T>
static status sample_norm_forward(const gpu& executor, const sample_norm_forward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  const row_segments& samples = args.segments;
  const sample_moments<format_t<T>> of = {{as_format(args.input), args.input_stride, args.channels},
                                          {args.saved, static_cast<int>(args.channels)}};
  const run_matrix output(as_format(args.output), args.output_stride, args.channels);
  carver memory(executor.workspace.data);
  auto launch = make_launcher(executor);
  neighbor_map::reduce_by_slices(launch, of, samples, moment_slices<T>(memory, samples, args.channels));
  launch(join_moments<compute_t<T>>, launch.looping_over(samples.segments * (args.channels / args.group_channels)),
         samples, of.moments, static_cast<int>(args.group_channels), args.eps);
  launch(normalise_samples<format_t<T>>, launch.looping_over(samples.rows * output.runs_per_row()), samples, of.moments,
         args.gamma, args.beta, of.input, output);
  return launch.result(check.call());
}

template <element T>
static status sample_norm_backward(const gpu& executor, const sample_norm_backward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  const row_segments& samples = args.segments;
  carver memory(executor.workspace.data);
  const sample_gradient_workspace<T> work(memory, samples, args.channels);
  const sample_gradient_sums<format_t<T>> of = {{as_format(args.input), args.input_stride, args.channels},
                                                {as_format(args.d_output), args.d_output_stride, args.channels},
                                                {args.saved, static_cast<int>(args.channels)},
                                                work.sums};
  auto launch = make_launcher(executor);
  neighbor_map::reduce_by_slices(launch, of, samples, work.slices);
  launch(join_gradient_sums<compute_t<T>>, launch.looping_over((samples.segments + 2) * args.channels), samples,
         work.sums, static_cast<int>(args.group_channels), args.gamma, work.means, args.d_gamma, args.d_beta);
  if (args.d_input != nullptr) {
    const run_matrix d_input(as_format(args.d_input), args.d_input_stride, args.channels);
    launch(sample_input_gradient<format_t<T>>, launch.looping_over(samples.rows * d_input.runs_per_row()), samples, of,
           args.gamma, work.means, d_input);
  }
  return launch.result(check.call());
}

}  // namespace kernels
