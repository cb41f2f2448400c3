// gated_delta_forward on the GPU.
#pragma once

#include <cstdint>

#include <kernels/detail/host/with_constant.hpp>
#include <kernels/recurrent_state/detail/delta_layer/chunks/scan_kernel.cuh>
#include <kernels/recurrent_state/detail/delta_layer/norm_kernels.cuh>
#include <kernels/recurrent_state/detail/delta_layer/tokens/scan_kernel.cuh>
#include <kernels/recurrent_state/detail/other_tokens.cuh>
#include <kernels/recurrent_state/detail/slot_conflicts/launch.cuh>

namespace kernels {
namespace detail::recurrent_state {

template <class T, class State>
delta_choice choice_for(const gated_delta_layer<T, State>& layer, delta_pass pass, const device_traits& device) {
  return {layer.shape, sequence_list(layer).mean_length(), is_16_bit<T>, pass, device};
}

/// Calls use.operator()<Width>() with the padded size of a head.
template <class Use>
static void with_width(int head_size, Use use) {
  with_constant<panel_counts>(panels_for(head_size),
                              [&](auto panels) { use.template operator()<decltype(panels)::value * panel_width>(); });
}

template <class T, class State>
scan_states<T> states_of(const State* first, State* last) {
  return {either<const T, const float>::of(first), either<T, float>::of(last)};
}

template <delta_pass Pass, class T>
static void launch_chunk_scans(launcher& launch, const chunk_scans<T>& problem, int panels) {
  const scan_teamwork& teams = problem.teams;
  with_constant<panel_counts>(panels, [&](auto count) {
    launch(chunk_scan_kernel<T, decltype(count)::value, Pass>,
           {.blocks = std::int64_t{problem.layer.sequences.count} * problem.layer.heads * problem.blocks_of_head(),
            .threads = (teams.consumers + teams.producers) * team_threads,
            .shared_bytes = scan_notes_bytes + teams.stages * teams.stage_bytes(panels),
            .block_rows = Pass == delta_pass::backward ? 2 : 1},
           problem);
  });
}

/// For a kernel whose blocks take lines of a state, of which a head has so many.
template <class T>
launch_shape over_lines(const layer_problem<T>& layer, int lines, int block_rows = 1) {
  return {.blocks = std::int64_t{layer.sequences.count} * layer.heads * ceil_div(lines, block_lines),
          .threads = line_threads,
          .block_rows = block_rows};
}

/// The rule, without the norm.
template <class T>
static void launch_rule(launcher& launch, const layer_problem<T>& layer, const delta_choice& chosen, token_rows<T> out,
                        const scan_states<T>& states) {
  if (!chosen.uses_chunks) {
    with_width(layer.keys, [&]<int Width>() {
      launch(token_forward_kernel<T, Width>, over_lines(layer, layer.values), layer, {layer.v, out, states});
    });
  } else if constexpr (is_16_bit<T>) {
    const row_describer<T> rows(launch, layer, layer.v, out);
    launch_chunk_scans<delta_pass::forward, T>(
        launch,
        {.keys = {rows.keys(layer.k), rows.keys(layer.q)},
         .scans = {{rows.values(layer.v), rows.values(out), states, nullptr}, {}},
         .layer = layer,
         .notes = nullptr,
         .teams = chosen.scan,
         .moves = rows.moves},
        chosen.panels);
  }
}

template <class Layer>
int norm_blocks(const Layer& layer, const device_traits& device) {
  const std::int64_t rows = sequence_list(layer).all_tokens() * layer.shape.value_heads;
  return static_cast<int>(std::min<std::int64_t>(ceil_div(rows, norm_warps), device.wave({norm_threads, 8})));
}

template <class T, class State>
static void launch_delta_forward(launcher& launch, const gated_delta_forward_args<T, State>& args,
                                 const device_traits& device) {
  using F = format_t<T>;
  const auto& given = args.layer;
  const layer_problem<F> layer(given, args.slots);
  const token_rows<F> out = rows_of(args.out, args.out_stride, layer.heads * layer.values);
  launch_rule(launch, layer, choice_for(given, delta_pass::forward, device), out,
              states_of<F>(given.state_in, args.state_out));
  if (given.norm.z != nullptr) {
    with_width(layer.values, [&]<int Width>() {
      launch(gated_norm_kernel<F, Width>, {norm_blocks(given, device), norm_threads}, {given, out});
    });
  }
  launch_zero_tokens(launch, given, outputs_of(args));
  launch_slot_conflicts(launch, slots_of(args), layer.sequences);
}

}  // namespace detail::recurrent_state

template <element T, element State = compute_t<T>>
static status gated_delta_forward(const gpu& executor, const gated_delta_forward_args<T, State>& args) {
  const auto check = detail::recurrent_state::validate(args);
  if (!check.ok()) return check.result();
  auto launch = detail::make_launcher(executor);
  detail::recurrent_state::launch_delta_forward(launch, args, launch.device());
  return launch.result(check.call());
}

}  // namespace kernels
