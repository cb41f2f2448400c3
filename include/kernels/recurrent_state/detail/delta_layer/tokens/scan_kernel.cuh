// The delta rule a token at a time, in the compute type, forward or in reverse. The lines of a block are values.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/delta_layer/tokens/state_line.cuh>

namespace kernels::detail::recurrent_state {

template <class T, class Result>
struct token_scan {
  token_rows<const T> inputs;  ///< v, or in reverse the outputs' gradient
  token_rows<Result> results;
  scan_states<T> states;
};

template <class Compute, int Width>
struct staged_keys {
  staged_row<Compute, Width> q, k;
  Compute inputs[block_lines], decay, beta;
};

template <int Width, scan_kind Kind, class T, class Result>
KERNELS_DEVICE void scan_tokens(const layer_problem<T>& layer, const token_scan<T, Result>& scan) {
  using compute = compute_t<T>;
  using staged = staged_keys<compute, Width>;
  constexpr bool reverse = Kind == scan_kind::sensitivities;
  __shared__ staged tokens[staged_tokens];
  const int blocks_of_head = ceil_div(layer.values, block_lines);
  const head_of_sequence<T> own(layer, block_index() / blocks_of_head);
  const int first = block_index() % blocks_of_head * block_lines, value = first + own_line();
  if constexpr (Kind == scan_kind::outputs) {
    if (own.is_padding()) return own.clear(scan.results, first, block_lines);
  }
  state_line<compute, Width> state;
  const int2 corner = {line_part(), value};
  const auto place = [](int i) { return int2{4 * i, 0}; };
  const head_gates<T> head(layer, own.head);
  own.load_state(state.elements, scan.states, reverse, corner, place);

  const auto stage = [&](std::int64_t token, staged& into) {
    const token_gates<T> gates = head.fetch(token);
    const warp_row<compute, Width> q(layer.q.at(token, own.key_head * layer.keys), layer.keys);
    const warp_row<compute, Width> k(layer.k.at(token, own.key_head * layer.keys), layer.keys);
    const warp_row<compute, block_lines> inputs(scan.inputs.at(token, own.head * layer.values + first),
                                                layer.values - first);
    into.q.set(q, q.scale(layer.normalise) * layer.scale);
    into.k.set(k, k.scale(layer.normalise));
    into.inputs[lane_index()] = inputs.values[0];
    if (lane_index() == 0) into.decay = exp(head.log_decay(gates));
    if (lane_index() == 0) into.beta = head.beta(gates);
  };
  each_staged(own.tokens, reverse, tokens, stage, [&](std::int64_t token, const staged& next) {
    compute result = 0;
    if constexpr (reverse) {
      state.add(next.inputs[own_line()], next.q);
      result = state.dot(next.k);
      state.add(-next.beta * result, next.k);
      state.scale(next.decay);
    } else {
      state.scale(next.decay);
      result = next.inputs[own_line()] - state.dot(next.k);
      state.add(next.beta * result, next.k);
      if (Kind == scan_kind::outputs) result = state.dot(next.q);
    }
    if (line_part() == 0 && value < layer.values)
      *scan.results.at(token, own.head * layer.values + value) = round_to<Result>(result);
  });
  own.store_state(state.elements, scan.states, reverse, corner, place);
}

template <class T, int Width>
static __global__ void __launch_bounds__(line_threads)
    token_forward_kernel(const __grid_constant__ layer_problem<T> layer,
                         const __grid_constant__ token_scan<T, T> scan) {
  await_previous_kernel();
  scan_tokens<Width, scan_kind::outputs>(layer, scan);
}

/// Each of the two scans has a row of the grid.
template <class T, int Width>
static __global__ void __launch_bounds__(line_threads)
    token_backward_kernel(const __grid_constant__ layer_problem<T> layer,
                          const __grid_constant__ token_scan<T, compute_t<T>> forward,
                          const __grid_constant__ token_scan<T, compute_t<T>> reverse) {
  await_previous_kernel();
  if (blockIdx.y == 0) return scan_tokens<Width, scan_kind::residuals>(layer, forward);
  scan_tokens<Width, scan_kind::sensitivities>(layer, reverse);
}

}  // namespace kernels::detail::recurrent_state
