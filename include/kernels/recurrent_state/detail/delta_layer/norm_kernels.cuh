// The gated norm after the rule, and its gradients. A warp takes one head of one token at a time, in place.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/delta_layer/tokens/state_line.cuh>

namespace kernels::detail::recurrent_state {

inline constexpr int norm_threads = 256, norm_warps = norm_threads / warp_size;

template <class T>
struct norm_problem {
  using compute = compute_t<T>;

  sequence_list sequences;
  int heads, values;
  token_rows<T> rows;  ///< the rule's outputs
  token_rows<const T> z;
  either<const T, const float> weight;
  compute eps;
  bool silu;

  template <class Layer>
  norm_problem(const Layer& layer, token_rows<T> outputs)
      : sequences(layer),
        heads(static_cast<int>(layer.shape.value_heads)),
        values(static_cast<int>(layer.shape.value_size)),
        rows(outputs),
        z(rows_of(layer.norm.z, layer.norm.z_stride, heads * values)),
        weight(either_of(layer.norm.weight)),
        eps(static_cast<compute>(layer.norm.eps)),
        silu(layer.norm.gate == delta_gate::silu) {}

  /// Calls use(token, first column, outputs, z, weights, scale) for this warp's rows.
  template <int Width, class Use>
  KERNELS_DEVICE void each_row(Use use) const {
    using row = warp_row<compute, Width>;
    row weights;
    row::each(values, [&](int i, int value) { weights.values[i] = weight.value_or(value, 1); });
    const token_range tokens = sequences.covered();
    const int warps = block_count() * norm_warps, first = block_index() * norm_warps + warp_index();
    const int token_step = warps / heads, head_step = warps % heads;
    int head = first % heads;
#pragma unroll 1
    for (std::int64_t token = tokens.begin + first / heads; token < tokens.end; token += token_step) {
      const row outputs(rows.at(token, head * values), values), gates(z.at(token, head * values), values);
      use(token, head * values, outputs.values, gates.values, weights.values,
          rsqrt(outputs.dot(outputs) / static_cast<compute>(values) + eps));
      head += head_step;
      token += head >= heads ? 1 : 0;
      head -= head >= heads ? heads : 0;
    }
  }
};

/// A zero stays zero, so the z of padding may hold anything.
template <class T, int Width>
static __global__ void __launch_bounds__(norm_threads) gated_norm_kernel(const __grid_constant__ norm_problem<T> norm) {
  await_previous_kernel();
  norm.template each_row<Width>([&](std::int64_t token, int column, auto& o, auto& z, auto& weights, auto scale) {
    warp_row<compute_t<T>, Width>::each(norm.values, [&](int i, int value) {
      const auto gate = sigmoid<is_16_bit<T>>(z[i]) * (norm.silu ? z[i] : 1);
      *norm.rows.at(token, column + value) = round_to<T>(o[i] == 0 ? 0 : o[i] * scale * weights[i] * gate);
    });
  });
}

/// Replaces the rule's outputs by their gradient. `d_z` is optional. `d_weights` is [values, blocks].
template <class T, int Width>
static __global__ void __launch_bounds__(norm_threads)
    gated_norm_backward_kernel(const __grid_constant__ norm_problem<T> norm, token_rows<const T> d_out,
                               token_rows<T> d_z, compute_t<T>* d_weights) {
  using compute = compute_t<T>;
  using row = warp_row<compute, Width>;
  __shared__ compute of_warps[norm_warps][Width];
  await_previous_kernel();
  row d_weight;
  norm.template each_row<Width>([&](std::int64_t token, int column, auto& o, auto& z, auto& weights, compute scale) {
    row d(d_out.at(token, column), norm.values), normal;
    row::each(norm.values, [&](int i, int value) {
      const compute open = sigmoid<is_16_bit<T>>(z[i]), gate = norm.silu ? z[i] * open : open;
      normal.values[i] = o[i] * scale;
      const compute product = d.values[i] * normal.values[i], slope = gate * (1 - open) + (norm.silu ? open : 0);
      if (d_z.data != nullptr) *d_z.at(token, column + value) = round_to<T>(product * weights[i] * slope);
      d_weight.values[i] += product * gate;
      d.values[i] *= weights[i] * gate;
    });
    const compute along_row = d.dot(normal) / static_cast<compute>(norm.values);
    row::each(norm.values, [&](int i, int value) {
      *norm.rows.at(token, column + value) = round_to<T>((d.values[i] - normal.values[i] * along_row) * scale);
    });
  });
  row::each(Width, [&](int i, int value) { of_warps[warp_index()][value] = d_weight.values[i]; });
  __syncthreads();
  static_assert(Width <= norm_threads, "a thread sums each value");
  if (thread_index() >= norm.values) return;
  compute sum = 0;
  for (const auto& of_warp : of_warps) sum += of_warp[thread_index()];
  d_weights[thread_index() * block_count() + block_index()] = sum;
}

}  // namespace kernels::detail::recurrent_state
