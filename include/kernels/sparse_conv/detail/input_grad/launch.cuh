// The input gradient on the GPU: a forward convolution of d_output, over the transposed map, with transposed weights.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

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
                                             const format_t<T>* own_weight = nullptr) {
  return {.in_rows = args.out_rows,
          .out_rows = args.in_rows,
          .in_channels = args.out_channels,
          .out_channels = args.in_channels,
          .taps = args.taps,
          .input = args.d_output,
          .weight = args.transposed_weight != nullptr ? args.transposed_weight : reinterpret_cast<const T*>(own_weight),
          .output = args.d_input,
          .plan = args.symmetric ? args.plan : args.transposed_plan,
          .allow_tf32 = args.allow_tf32,
          .input_stride = args.d_output_stride,
          .output_stride = args.d_input_stride,
          .residual = args.accumulate_input ? args.d_input : nullptr,
          .residual_stride = args.d_input_stride,
          .force = args.force,
          .expected_rows = args.expected_rows};
}

template <class T>
struct tiled_input_grad {
  int weight_pitch;
  format_t<T>* weight;
  conv_scratch<T> scratch;
  std::int32_t* transposed_map;
  plan_source plan;
  neighbor_map::visit_scratch repeats;
  repeat_routes<format_t<T>> routes;

  template <class Args>
  tiled_input_grad(carver& memory, const Args& args, const conv_choice& chosen)
      : weight_pitch(std::max(chosen.config.padded_weight_pitch(), chosen.shape.in_channels)),
        weight(memory.take<format_t<T>>(
            args.transposed_weight != nullptr ? 0 : args.in_channels * args.taps * weight_pitch)),
        scratch(memory, input_grad_layer(args, weight), chosen, args.transposed_weight == nullptr),
        transposed_map(memory.take<std::int32_t>(
            args.symmetric || args.transposed_plan != nullptr ? 0 : args.in_rows * args.taps)),
        plan(memory, args.transposed_plan, args.symmetric ? integer{0} : args.in_rows, args.taps),
        repeats(repeat_scratch(memory, args)),
        routes(memory, args) {}
};

template <class T>
struct input_grad_workspace {
  std::optional<conv_scratch<T>> halos;
  std::optional<tiled_input_grad<T>> tiles;

  template <class Args>
  input_grad_workspace(carver& memory, const Args& args, const layer_choice& chosen) {
    if (chosen.best.uses_halos()) halos.emplace(memory, input_grad_layer(args), chosen.best);
    if (chosen.needs_tiles()) tiles.emplace(memory, args, chosen.over_tiles);
  }
};

/// If it stands by, it does only what the kernel over halos has left.
template <class T, class W>
static void launch_tiled_input_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args,
                                    const conv_choice& chosen, plan_layout plan, const tiled_input_grad<T>& workspace,
                                    standby awaits) {
  const auto taps = static_cast<int>(args.taps);
  if (!args.symmetric) {
    const counted_rows in_rows = {args.in_rows, args.in_count};
    if (args.transposed_plan == nullptr) {
      neighbor_map::transpose_map<0>(
          launch, {in_rows, {args.out_rows, args.out_count}, taps, args.neighbors, workspace.transposed_map});
    }
    plan = obtain_plan<0>(launch, workspace.plan, {in_rows, taps, workspace.transposed_map});
  }
  if (awaits == standby::sparse_halos) plan = standby_tiles(*input_grad_layer(args).plan);
  if (args.transposed_weight == nullptr)
    launch_weight_transpose(launch, as_format(args.weight), workspace.weight, static_cast<int>(args.out_channels), taps,
                            static_cast<int>(args.in_channels), workspace.weight_pitch, args.symmetric);
  auto problem = prepare_problem(launch, chosen, plan, workspace.scratch);
  const auto output = make_output(input_grad_layer(args), workspace.scratch.partial_sums, no_epilogue{});
  if (args.first_rows != nullptr) {
    auto over_copies = problem;
    over_copies.input = workspace.routes.copies;
    over_copies.input_stride = workspace.routes.pitch;
    over_copies.in_rows = static_cast<int>(workspace.routes.copied_rows);
    over_copies.follow(route_repeats(launch, args, workspace.routes, plan));
    problem.follow(plan);
    launch_convolution(launch, chosen.config, chosen.shape, over_copies, output);
  }
  if (awaits != standby::repeats) launch_convolution(launch, chosen.config, chosen.shape, problem, output);
  if (args.repeated_inputs) launch_repeated_pairs(launch, args, workspace.transposed_map, workspace.repeats);
}

template <class T, class W>
static void launch_input_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args, const layer_choice& chosen,
                              const plan_layout& plan, carver memory) {
  if (args.in_rows == 0 || args.in_channels == 0) return;
  const input_grad_workspace<T> workspace(memory, args, chosen);
  if (workspace.halos) {
    const auto layer = input_grad_layer(args);
    auto weights = packed_weights(as_format(args.transposed_weight), chosen.best.shape);
    if (weights.data == nullptr) {
      const std::int64_t ins = args.in_channels;
      weights = {as_format(args.weight) + (args.symmetric ? (args.taps - 1) * ins : 0), 1, args.symmetric ? -ins : ins,
                 args.taps * ins};
    }
    convolve_over_halos(launch, chosen.best, *layer.plan, *workspace.halos, weights,
                        make_output(layer, nullptr, no_epilogue{}),
                        chosen.tiles_await == standby::repeats ? args.repeat_count : nullptr);
  }
  if (workspace.tiles)
    launch_tiled_input_grad(launch, args, chosen.over_tiles, plan, *workspace.tiles, chosen.tiles_await);
}

}  // namespace kernels::detail::sparse_conv
