// gated_delta_backward on the GPU. With a norm, it first runs the rule again and takes the outputs' gradient through
// the norm. Then come both scans in one launch, the tokens' gradients, and the sums for the parameters.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/recurrent_state/detail/delta_layer/chunks/gradient_kernel.cuh>
#include <kernels/recurrent_state/detail/delta_layer/launch.cuh>
#include <kernels/recurrent_state/detail/delta_layer/tokens/gradient_kernels.cuh>

namespace kernels {
namespace detail::recurrent_state {

inline constexpr int term_threads = 1024;

/// Block i sums row i of `terms`: those of its `length` that `terms_of` covers as tokens.
template <class T>
static __global__ void __launch_bounds__(term_threads)
    sum_terms_kernel(const compute_t<T>* terms, std::int64_t length, sequence_list terms_of, either<T, float> sums) {
  await_previous_kernel();
  const token_range used = terms_of.covered();
  double sum = 0;
  for (std::int64_t i = used.begin + thread_index(); i < used.end; i += term_threads)
    sum += terms[block_index() * length + i];
  sum = block_sum(sum);
  if (thread_index() == 0) sums.set(block_index(), sum);
}

template <class T>
struct delta_workspace {
  using compute = compute_t<T>;

  token_rows<T> outputs = {};  ///< the rule's, before a norm
  compute *d_weights = nullptr, *terms = nullptr;
  token_rows<T> residuals = {};  ///< these three for chunks
  token_notes* notes = nullptr;
  std::uint32_t* kept[2] = {};
  token_workspace<compute> of_tokens = {};

  template <class Args>
  delta_workspace(carver& memory, const Args& args, const device_traits& device) {
    const gated_delta_shape& shape = args.layer.shape;
    const sequence_list sequences(args.layer);
    const std::int64_t tokens = sequences.all_tokens(), heads = shape.value_heads;
    const std::int64_t states = chunk_list{sequences}.size() * heads;
    const auto take_rows = [&]<class U>(token_rows<U>& rows, std::int64_t head_size) {
      rows = {memory.take<U>(tokens * heads * head_size), heads * head_size};
    };
    if (args.layer.norm.z != nullptr) {
      take_rows(outputs, shape.value_size);
      d_weights = memory.take<compute>(shape.value_size * norm_blocks(args.layer, device));
    }
    if (is_given(args.d_a_log) || is_given(args.d_dt_bias)) terms = memory.take<compute>(2 * heads * tokens);
    if (const delta_choice chosen = choice_for(args.layer, delta_pass::backward, device); chosen.uses_chunks) {
      take_rows(residuals, shape.value_size);
      notes = memory.take<token_notes>(states);
      const std::int64_t panels = chosen.panels * ceil_div(std::int64_t{shape.value_size}, panel_width);
      for (std::uint32_t*& array : kept) array = memory.take<std::uint32_t>(states * panels * panel_words);
      return;
    }
    take_rows(of_tokens.residuals, shape.value_size);
    take_rows(of_tokens.sensitivities, shape.value_size);
    take_rows(of_tokens.d_q, shape.key_size);
    take_rows(of_tokens.d_k, shape.key_size);
    of_tokens.kept = memory.take<compute>(states * shape.key_size * shape.value_size);
    of_tokens.overlaps = memory.take<compute>(states * shape.key_size);
  }
};

template <class T>
static void launch_chunk_gradients(launcher& launch, const backward_problem<T>& problem, const delta_workspace<T>& own,
                                   const delta_choice& chosen) {
  const auto& [layer, d, d_out, states, d_states] = problem;
  const row_describer<T> rows(launch, layer, layer.v, d_out, d.q, d.k, d.v);
  const chunk_scans<T> scans = {.keys = {rows.keys(layer.k), rows.keys(layer.q)},
                                .scans = {{rows.values(layer.v), rows.values(own.residuals), states, own.kept[0]},
                                          {rows.values(d_out), rows.values(d.v), d_states, own.kept[1]}},
                                .layer = layer,
                                .notes = own.notes,
                                .teams = chosen.scan,
                                .moves = rows.moves};
  launch_chunk_scans<delta_pass::backward>(launch, scans, chosen.panels);
  const launch_shape shape = {.blocks = chunk_list{layer.sequences}.size() * layer.key_heads,
                              .threads = gradient_threads,
                              .shared_bytes = gradient_notes_bytes + 2 * chosen.panels * panel_bytes +
                                              chosen.gradient_stages * gradient_stage_bytes(chosen.panels)};
  const chunk_gradients<T> gradients = {
      .keys = {scans.keys[1], scans.keys[0]},
      .d_keys = {rows.keys(d.q), rows.keys(d.k)},
      .operands = {scans.scans[1].inputs, scans.scans[1].results, scans.scans[0].results},
      .layer = layer,
      .d = d,
      .kept = {own.kept[0], own.kept[1]},
      .notes = own.notes,
      .stages = chosen.gradient_stages,
      .moves = rows.moves};
  with_constant<panel_counts>(
      chosen.panels, [&](auto panels) { launch(chunk_gradient_kernel<T, decltype(panels)::value>, shape, gradients); });
}

template <class T>
static void launch_token_gradients(launcher& launch, const backward_problem<T>& problem,
                                   const token_workspace<compute_t<T>>& own) {
  const layer_problem<T>& layer = problem.layer;
  with_width(layer.keys, [&]<int Width>() {
    launch(token_backward_kernel<T, Width>, over_lines(layer, layer.values, 2), layer,
           {layer.v, own.residuals, problem.states}, {problem.d_out, own.sensitivities, problem.d_states});
  });
  with_width(layer.values,
             [&]<int Width>() { launch(key_lines_kernel<T, Width>, over_lines(layer, layer.keys), problem, own); });
  launch(token_gradient_kernel<T>, {chunk_list{layer.sequences}.size() * layer.key_heads, token_gradient_threads},
         problem, own);
}

template <class T, class State>
static void launch_delta_backward(launcher& launch, const gated_delta_backward_args<T, State>& args,
                                  const device_traits& device, void* workspace) {
  using F = format_t<T>;
  const auto& given = args.layer;
  carver memory(workspace);
  const delta_workspace<F> own(memory, args, device);
  const layer_problem<F> layer(given, nullptr);
  const int keys = layer.key_heads * layer.keys, values = layer.heads * layer.values;
  backward_problem<F> problem = {.layer = layer,
                                 .d = {.q = rows_of(args.d_q, args.d_strides.q, keys),
                                       .k = rows_of(args.d_k, args.d_strides.k, keys),
                                       .v = rows_of(args.d_v, args.d_strides.v, values),
                                       .a = either_of(args.d_a),
                                       .b = either_of(args.d_b),
                                       .a_stride = row_stride(args.d_a_stride, layer.heads),
                                       .b_stride = row_stride(args.d_b_stride, layer.heads),
                                       .terms = own.terms,
                                       .all_tokens = layer.sequences.all_tokens()},
                                 .d_out = rows_of(args.d_out, args.d_out_stride, values),
                                 .states = states_of<F, State>(given.state_in, nullptr),
                                 .d_states = states_of<F>(args.d_state_out, args.d_state_in)};
  const auto sum = [&](const compute_t<F>* terms, int rows, const sequence_list& terms_of, const auto& gradient) {
    if (is_given(gradient))
      launch(sum_terms_kernel<F>, {rows, term_threads}, terms, terms_of.all_tokens(), terms_of, either_of(gradient));
  };
  const int blocks = given.norm.z != nullptr ? norm_blocks(given, device) : 0;
  if (given.norm.z != nullptr) {
    launch_rule(launch, layer, choice_for(given, delta_pass::forward, device), own.outputs, problem.states);
    with_width(layer.values, [&]<int Width>() {
      launch(gated_norm_backward_kernel<F, Width>, {blocks, norm_threads}, {given, own.outputs}, problem.d_out,
             rows_of(args.d_z, args.d_z_stride, values), own.d_weights);
    });
    problem.d_out = read_only(own.outputs);
  }
  sum(own.d_weights, layer.values, sequence_list(blocks), args.d_norm_weight);
  if (const delta_choice chosen = choice_for(given, delta_pass::backward, device); !chosen.uses_chunks) {
    launch_token_gradients(launch, problem, own.of_tokens);
  } else if constexpr (is_16_bit<F>) {
    launch_chunk_gradients(launch, problem, own, chosen);
  }
  sum(own.terms, layer.heads, layer.sequences, args.d_a_log);
  if (is_given(args.d_dt_bias))
    sum(own.terms + layer.heads * problem.d.all_tokens, layer.heads, layer.sequences, args.d_dt_bias);
  each_token_gradient(args, [&](const auto& parts) { launch_zero_tokens(launch, given, parts); });
}

}  // namespace detail::recurrent_state

template <class T, class State>
static std::size_t workspace_bytes(const gpu& executor, const gated_delta_backward_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (!validate_backward_shape(args).ok()) return 0;
  const detail::device_traits device = detail::make_launcher(executor).device();
  // It must also serve fewer tokens, which may take the other kernels.
  auto fewer = args;
  gated_delta_shape& shape = fewer.layer.shape;
  shape.tokens = std::min<std::int64_t>(
      shape.tokens, few_tokens * (args.layer.offsets != nullptr ? std::int64_t{shape.sequences} : 1));
  using workspace = delta_workspace<format_t<T>>;
  return std::max(detail::carved_bytes<workspace>(args, device), detail::carved_bytes<workspace>(fewer, device));
}

template <element T, element State = compute_t<T>>
static status gated_delta_backward(const gpu& executor, const gated_delta_backward_args<T, State>& args) {
  auto check = detail::recurrent_state::validate(args);
  if (check.ok()) check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = detail::make_launcher(executor);
  detail::recurrent_state::launch_delta_backward(launch, args, launch.device(), executor.workspace.data);
  return launch.result(check.call());
}

}  // namespace kernels
