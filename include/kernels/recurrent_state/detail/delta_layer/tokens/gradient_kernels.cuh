// The gradients of the tokens, after both scans that went a token at a time.
//   1. With r and w known, a key's line of the state needs no other key. A block takes such lines forward and then in
//      reverse, which gives each value head's gradients of the normalised q and k.
//   2. A block takes a chunk of one key head, sums those over its value heads, and finds the other gradients.
// The layer is linear in the state and v together. So the gradient of a token's log decay is the next token's, plus
// o . dO - v . dV. Rounding errors would add up along that chain, so it starts anew at each chunk's end, from S . dS.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/delta_layer/tokens/state_line.cuh>

namespace kernels::detail::recurrent_state {

template <class Compute>
struct token_workspace {
  token_rows<Compute> residuals, sensitivities;  ///< [tokens, heads * values]
  token_rows<Compute> d_q, d_k;                  ///< [tokens, heads * keys]
  Compute* kept;                                 ///< [chunks, heads, keys, values]: S after each chunk
  Compute* overlaps;                             ///< [chunks, heads, keys]: each line's part of S . dS there
};

template <class Compute, int Width>
struct staged_values {
  staged_row<Compute, Width> residuals, sensitivities, d_out;  ///< the first two times beta and -beta
  Compute q[block_lines], k[block_lines], decay;
};

template <class T, int Width>
static __global__ void __launch_bounds__(line_threads)
    key_lines_kernel(const __grid_constant__ backward_problem<T> problem,
                     const __grid_constant__ token_workspace<compute_t<T>> work) {
  using compute = compute_t<T>;
  using staged = staged_values<compute, Width>;
  __shared__ staged tokens[staged_tokens];
  await_previous_kernel();
  const layer_problem<T>& layer = problem.layer;
  const int blocks_of_head = ceil_div(layer.keys, block_lines);
  const head_of_sequence<T> own(layer, block_index() / blocks_of_head);
  const int first = block_index() % blocks_of_head * block_lines, key = first + own_line();
  const int column = own.head * layer.keys + key;
  const bool exists = key < layer.keys, writes = exists && line_part() == 0;
  const auto line_of = [&](int c) {
    return (chunk_list{layer.sequences}.first_of(own.s) + c) * layer.heads * layer.keys + column;
  };
  const head_gates<T> head(layer, own.head);
  const auto stage = [&](std::int64_t token, staged& into) {
    const token_gates<T> gates = head.fetch(token);
    const auto values = [&](const auto& rows) {
      return warp_row<compute, Width>(rows.at(token, own.head * layer.values), layer.values);
    };
    const auto own_keys = [&](const token_rows<const T>& rows) {
      const T* row = rows.at(token, own.key_head * layer.keys);
      return warp_row<compute, block_lines>(row + first, layer.keys - first).values[0] *
             warp_row<compute>(row, layer.keys).scale(layer.normalise);
    };
    const auto residuals = values(work.residuals), sensitivities = values(work.sensitivities);
    const auto d_out = values(problem.d_out);
    const compute q = own_keys(layer.q) * layer.scale, k = own_keys(layer.k), beta = head.beta(gates);
    into.residuals.set(residuals, beta);
    into.sensitivities.set(sensitivities, -beta);
    into.d_out.set(d_out);
    into.q[lane_index()] = q;
    into.k[lane_index()] = k;
    if (lane_index() == 0) into.decay = exp(head.log_decay(gates));
  };

  state_line<compute, Width> state;
  const int2 corner = {key, line_part()};
  const auto place = [](int i) { return int2{0, 4 * i}; };
  own.load_state(state.elements, problem.states, false, corner, place);
#pragma unroll 1
  for (int c = 0; c < own.chunks(); ++c) {
    each_staged(own.chunk(c), false, tokens, stage, [&](std::int64_t token, const staged& next) {
      state.scale(next.decay);
      const compute d_k = state.dot(next.sensitivities);
      state.add(next.k[own_line()], next.residuals);
      const compute d_q = state.dot(next.d_out);
      if (writes) *work.d_k.at(token, column) = d_k;
      if (writes) *work.d_q.at(token, column) = d_q;
    });
    compute* kept = work.kept + line_of(c) * layer.values;
#pragma unroll
    for (int i = 0; i < state.count; ++i) {
      if (exists && state.position(i) < layer.values) kept[state.position(i)] = state.elements[i];
    }
  }

  own.load_state(state.elements, problem.d_states, true, corner, place);
#pragma unroll 1
  for (int c = own.chunks() - 1; c >= 0; --c) {
    const compute* kept = work.kept + line_of(c) * layer.values;
    const compute overlap =
        state.dot_with([&](int i) { return exists && state.position(i) < layer.values ? kept[state.position(i)] : 0; });
    if (writes) work.overlaps[line_of(c)] = overlap;
    each_staged(own.chunk(c), true, tokens, stage, [&](std::int64_t token, const staged& next) {
      const compute earlier = writes ? *work.d_k.at(token, column) : 0;
      state.add(next.q[own_line()], next.d_out);
      const compute d_k = state.dot(next.residuals);
      state.add(next.k[own_line()], next.sensitivities);
      state.scale(next.decay);
      if (writes) *work.d_k.at(token, column) = earlier + d_k;
    });
  }
}

inline constexpr int token_gradient_threads = 512;

/// Sums a token's gradient of q or k over a key head's value heads, and undoes the normalising.
template <class T, class Compute>
KERNELS_DEVICE void store_key_gradient(const layer_problem<T>& layer, const T* row, const Compute* parts, Compute scale,
                                       T* target) {
  const warp_row<Compute> x(row, layer.keys);
  warp_row<Compute> d;
  for (int h = 0; h < layer.group; ++h)
    d.each(layer.keys, [&](int i, int key) { d.values[i] += parts[h * layer.keys + key]; });
  const Compute normal = x.scale(layer.normalise), along_row = layer.normalise ? x.dot(d) * normal * normal : 0;
  d.each(layer.keys,
         [&](int i, int key) { target[key] = round_to<T>((d.values[i] - x.values[i] * along_row) * normal * scale); });
}

template <class T>
static __global__ void __launch_bounds__(token_gradient_threads)
    token_gradient_kernel(const __grid_constant__ backward_problem<T> problem,
                          const __grid_constant__ token_workspace<compute_t<T>> work) {
  using compute = compute_t<T>;
  using row = warp_row<compute>;
  constexpr int warps = token_gradient_threads / warp_size;
  __shared__ compute changes[chunk_tokens], d_beta[chunk_tokens];
  await_previous_kernel();
  const layer_problem<T>& layer = problem.layer;
  const int chunk = block_index() / layer.key_heads, key_head = block_index() - chunk * layer.key_heads;
  const int key_column = key_head * layer.keys, first_head = key_head * layer.group;
  const token_range tokens = chunk_list{layer.sequences}[chunk];
  if (tokens.size() == 0) return;
  for (std::int64_t token = tokens.begin + warp_index(); token < tokens.end; token += warps) {
    store_key_gradient(layer, layer.q.at(token, key_column), work.d_q.at(token, first_head * layer.keys), layer.scale,
                       problem.d.q.at(token, key_column));
    store_key_gradient(layer, layer.k.at(token, key_column), work.d_k.at(token, first_head * layer.keys), compute{1},
                       problem.d.k.at(token, key_column));
  }
  for (int head = first_head; head < first_head + layer.group; ++head) {
    const head_gates<T> gates(layer, head);
    for (int t = warp_index(); t < tokens.size(); t += warps) {
      const std::int64_t token = tokens.begin + t;
      const auto values = [&](const auto& rows) { return row(rows.at(token, head * layer.values), layer.values); };
      const row q(layer.q.at(token, key_column), layer.keys), d_q(work.d_q.at(token, head * layer.keys), layer.keys);
      const row w = values(work.sensitivities), v = values(layer.v), r = values(work.residuals);
      const compute beta = gates.beta(gates.fetch(token));
      w.each(layer.values, [&](int i, int value) {
        *problem.d.v.at(token, head * layer.values + value) = round_to<T>(beta * w.values[i]);
      });
      const compute change = q.dot(d_q) * q.scale(layer.normalise) * layer.scale - beta * v.dot(w), overlap = w.dot(r);
      if (lane_index() == 0) changes[t] = change;
      if (lane_index() == 0) d_beta[t] = overlap;
    }
    __syncthreads();
    if (warp_index() == 0) {
      const compute* overlaps = work.overlaps + (std::int64_t{chunk} * layer.heads + head) * layer.keys;
      compute at_end = 0;
      row::each(layer.keys, [&](int, int key) { at_end += overlaps[key]; });
      const auto own = [&](const compute* all, int i) {
        return 2 * lane_index() + i < tokens.size() ? all[2 * lane_index() + i] : 0;
      };
      gates.store_gradients(problem.d, tokens, warp_sum(at_end), {own(changes, 0), own(changes, 1)},
                            {own(d_beta, 0), own(d_beta, 1)});
    }
    __syncthreads();
  }
}

}  // namespace kernels::detail::recurrent_state
