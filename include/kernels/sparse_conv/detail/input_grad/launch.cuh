// The input gradient on the GPU: a forward convolution of d_output, over the transposed map, with transposed weights.
#pragma once

#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/neighbor_map/detail/strided/transpose.cuh>
#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/detail/forward/launch.cuh>
#include <kernels/sparse_conv/detail/input_grad/repeated_pairs.cuh>
#include <kernels/sparse_conv/detail/input_grad/shared_repeats.cuh>
#include <kernels/sparse_conv/detail/input_grad/transpose_weights.cuh>

namespace kernels::detail::sparse_conv {

/// The arguments of the convolution that gives d_input.
template <class T, class W>
sparse_conv_forward_args<T> input_grad_layer(const sparse_conv_backward_args<T, W>& args,
                                             const format_t<T>* transposed_weight = nullptr) {
  return {.in_rows = args.out_rows,
          .out_rows = args.in_rows,
          .in_channels = args.out_channels,
          .out_channels = args.in_channels,
          .taps = args.taps,
          .input = args.d_output,
          .weight = reinterpret_cast<const T*>(transposed_weight),
          .output = args.d_input,
          .allow_tf32 = args.allow_tf32,
          .input_stride = args.d_output_stride,
          .output_stride = args.d_input_stride,
          .residual = args.accumulate_input ? args.d_input : nullptr,
          .residual_stride = args.d_input_stride,
          .force = args.force};
}

template <class T>
struct input_grad_workspace {
  format_t<T>* weight;
  conv_scratch<T> scratch;
  std::int32_t* transposed_map;
  plan_source plan;
  neighbor_map::visit_scratch repeats;
  repeat_routes<format_t<T>> routes;

  template <class Args>
  input_grad_workspace(carver& memory, const Args& args, const conv_choice& chosen)
      : weight(memory.take<format_t<T>>(args.out_channels * args.taps * args.in_channels)),
        scratch(memory, input_grad_layer(args, weight), chosen),
        transposed_map(memory.take<std::int32_t>(
            args.symmetric || args.transposed_plan != nullptr ? 0 : args.in_rows * args.taps)),
        plan(memory, args.transposed_plan, args.symmetric ? integer{0} : args.in_rows, args.taps),
        repeats(repeat_scratch(memory, args)),
        routes(memory, args) {}
};

template <class T, class W>
static void launch_input_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args, const conv_choice& chosen,
                              plan_layout plan, carver memory) {
  if (args.in_rows == 0 || args.in_channels == 0) return;
  const input_grad_workspace<T> workspace(memory, args, chosen);
  const auto taps = static_cast<int>(args.taps);
  if (!args.symmetric) {
    const counted_rows in_rows = {args.in_rows, args.in_count};
    if (args.transposed_plan == nullptr) {
      neighbor_map::transpose_map<0>(
          launch, {in_rows, {args.out_rows, args.out_count}, taps, args.neighbors, workspace.transposed_map});
    }
    plan = obtain_plan<0>(launch, workspace.plan, {in_rows, taps, workspace.transposed_map});
  }
  launch_weight_transpose(launch, as_format(args.weight), workspace.weight, static_cast<int>(args.out_channels), taps,
                          static_cast<int>(args.in_channels), args.symmetric);
  const sparse_conv_forward_args<T> layer = input_grad_layer(args, workspace.weight);
  if (args.first_rows != nullptr) {
    const repeat_routes<format_t<T>>& routes = workspace.routes;
    conv_scratch<T> over_copies = workspace.scratch;
    over_copies.input = {memory, routes.copies, routes.pitch, {routes.copied_rows}, args.out_channels, 0};
    const plan_layout copied = route_repeats(launch, args, routes, plan);
    convolve(launch, layer, chosen, copied, over_copies, no_epilogue{});
  }
  convolve(launch, layer, chosen, plan, workspace.scratch, no_epilogue{});
  if (args.repeated_inputs) launch_repeated_pairs(launch, args, workspace.transposed_map, workspace.repeats);
}

}  // namespace kernels::detail::sparse_conv
