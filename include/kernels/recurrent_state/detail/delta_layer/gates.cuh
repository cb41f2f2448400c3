// From a and b to a token's log decay and beta, and back for their gradients.
#pragma once

#include <cstdint>

#include <kernels/detail/device/activation.cuh>
#include <kernels/recurrent_state/detail/delta_layer/problem.cuh>

namespace kernels::detail::recurrent_state {

/// A token's a and b, on their way from memory.
template <class T>
struct token_gates {
  fetched<T> a, b;
};

/// One value head's gates.
template <class T>
class head_gates {
  using compute = compute_t<T>;

 public:
  KERNELS_DEVICE head_gates(const layer_problem<T>& layer, int head)
      : layer_(layer), head_(head), a_log_(layer.a_log.value_or(head, 0)), dt_bias_(layer.dt_bias.value_or(head, 0)) {}

  [[nodiscard]] KERNELS_DEVICE token_gates<T> fetch(std::int64_t token) const {
    return {{layer_.a, token * layer_.a_stride + head_}, {layer_.b, token * layer_.b_stride + head_}};
  }

  /// Those of a chunk's tokens 2 l + i, in lane l. Past the last token, they are its.
  [[nodiscard]] KERNELS_DEVICE token_gates<T> fetch(token_range chunk, int i) const {
    return fetch(chunk.begin + min(2 * lane_index() + i, chunk.size() - 1));
  }

  [[nodiscard]] KERNELS_DEVICE compute log_decay(const token_gates<T>& own) const {
    return layer_.a_log.exists() ? log_decay_of(a_log_, own.a.value() + dt_bias_) : own.a.value();
  }

  [[nodiscard]] KERNELS_DEVICE compute beta(const token_gates<T>& own) const {
    const compute most = layer_.beta == delta_beta::twice_sigmoid ? 2 : 1;
    return layer_.beta == delta_beta::given ? own.b.value() : most * sigmoid<is_16_bit<T>>(own.b.value());
  }

  /// One warp stores a chunk's gradients of a and b. The gradient of token t's log decay is `at_end`, plus changes[i]
  /// for every i from t on. Lane l gives the values of tokens 2 l and the next, which are zero past the last.
  KERNELS_DEVICE void store_gradients(const layer_gradients<T>& d, token_range chunk, compute at_end,
                                      const compute (&changes)[2], const compute (&d_beta)[2]) const {
    const token_gates<T> own[2] = {fetch(chunk, 0), fetch(chunk, 1)};
    compute later = __shfl_down_sync(all_lanes, changes[0] + changes[1], 1);
    if (lane_index() == warp_size - 1) later = at_end;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const compute more = __shfl_down_sync(all_lanes, later, distance);
      if (lane_index() + distance < warp_size) later += more;
    }
#pragma unroll
    for (int i = 1; i >= 0; --i) {
      later += changes[i];
      const std::int64_t token = chunk.begin + 2 * lane_index() + i;
      if (token < chunk.end) store_token(d, token, own[i], later, d_beta[i]);
    }
  }

 private:
  KERNELS_DEVICE void store_token(const layer_gradients<T>& d, std::int64_t token, const token_gates<T>& own,
                                  compute d_log_decay, compute d_beta) const {
    // Where nothing is left of the state, the gradient is 0. Its rounding error would be multiplied by a huge decay.
    const compute g = log_decay(own);
    const bool forgets = exp(g) == 0;
    const compute slope = layer_.a_log.exists() ? -exp(a_log_) * sigmoid<is_16_bit<T>>(own.a.value() + dt_bias_) : 1;
    const compute d_a = forgets ? 0 : d_log_decay * slope;
    d.a.set(token * d.a_stride + head_, d_a);
    if (layer_.beta != delta_beta::given) d_beta *= beta(own) * sigmoid<is_16_bit<T>>(-own.b.value());
    d.b.set(token * d.b_stride + head_, d_beta);
    if (d.terms == nullptr) return;
    d.terms[head_ * d.all_tokens + token] = forgets ? 0 : d_log_decay * g;
    d.terms[(layer_.heads + head_) * d.all_tokens + token] = d_a;
  }

  const layer_problem<T>& layer_;
  int head_;
  compute a_log_, dt_bias_;
};

}  // namespace kernels::detail::recurrent_state
