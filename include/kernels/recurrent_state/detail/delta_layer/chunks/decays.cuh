// Numbers that belong to a chunk's tokens: the decays, beta and the scales that normalise q and k.
#pragma once

#include <numbers>

#include <kernels/recurrent_state/detail/delta_layer/chunks/panels.cuh>
#include <kernels/recurrent_state/detail/delta_layer/gates.cuh>

namespace kernels::detail::recurrent_state {

/// A number for each token, ordered so that a thread reads those of its columns as vectors.
struct alignas(vector_bytes) token_numbers {
  float values[chunk_tokens];

  KERNELS_DEVICE static int place(int t) { return t / 16 * 16 + t / 2 % 4 * 4 + t / 8 % 2 * 2 + t % 2; }
  KERNELS_DEVICE float& operator[](int t) { return values[place(t)]; }
  KERNELS_DEVICE float operator[](int t) const { return values[place(t)]; }

  /// For element e of a tile whose columns are the tokens.
  [[nodiscard]] KERNELS_DEVICE float of_column(int e) const {
    return load_aligned<4>(values + e / 8 * 16 + lane_index() % 4 * 4).get(e / 4 % 2 * 2 + e % 2);
  }
};

/// Of the two rows that four lanes share, the one that this lane looks after. Two lanes have each.
KERNELS_DEVICE int tended_row() { return own_row(lane_index() % 2); }
KERNELS_DEVICE bool tends_row() { return lane_index() % 4 < 2; }
KERNELS_DEVICE float of_tended_row(const float (&rows)[2]) { return lane_index() % 2 == 0 ? rows[0] : rows[1]; }

/// Decays are powers of differences of running sums, and are never divided by. A token past the last one has no decay
/// and a beta of 0, and so changes nothing.
struct token_notes {
  token_numbers sums;  ///< of the decays' exponents
  token_numbers beta, key_scales, query_scales;

  [[nodiscard]] KERNELS_DEVICE float total() const { return sums[chunk_tokens - 1]; }
  [[nodiscard]] KERNELS_DEVICE float since_start(int t) const { return ptx::approximate_exp2(sums[t]); }
  [[nodiscard]] KERNELS_DEVICE float until_end(int t) const { return ptx::approximate_exp2(total() - sums[t]); }

  /// For a tile of tokens by tokens, calls use(e, weight). The weight is the decay from the column's token to the
  /// row's, times number(key scale, beta) of the column; or 0 unless the column's token is at least `gap` before the
  /// row's.
  template <class Number, class Use>
  KERNELS_DEVICE void each_element(Number number, int gap, Use use) const {
    const float rows[2] = {sums[own_row(0)], sums[own_row(1)]};
    const int reach = own_row(0) - gap - own_column(0);
#pragma unroll
    for (int e = 0; e < 32; ++e) {
      const int half = e / 2 % 2;
      const float weight =
          ptx::approximate_exp2(rows[half] - sums.of_column(e)) * number(key_scales.of_column(e), beta.of_column(e));
      use(e, e / 4 * 8 + e % 2 - 8 * half <= reach ? weight : 0);
    }
  }

  /// One warp fills `sums` and `beta`, from head_gates::fetch for a chunk of `count` tokens.
  template <class T>
  KERNELS_DEVICE void set_gates(const head_gates<T>& head, const token_gates<T> (&own)[2], int count) {
    float exponents[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      // A decay that is 0 in float gets a bounded exponent, which costs the later sums few bits. A NaN stays.
      constexpr float least = -150;
      const float exponent = head.log_decay(own[i]) * std::numbers::log2e_v<float>;
      const bool exists = 2 * lane_index() + i < count;
      exponents[i] = !exists ? 0 : exponent < least ? least : exponent;
      beta[2 * lane_index() + i] = exists ? head.beta(own[i]) : 0;
    }
    float before = __shfl_up_sync(all_lanes, exponents[0] + exponents[1], 1);
    if (lane_index() == 0) before = 0;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const float more = __shfl_up_sync(all_lanes, before, distance);
      if (lane_index() >= distance) before += more;
    }
    sums[2 * lane_index()] = before + exponents[0];
    sums[2 * lane_index() + 1] = before + exponents[0] + exponents[1];
  }
};

/// The panels of q and k keep their values, so normalising rounds nothing: the other factor of a product takes the
/// scale. That could leave the range of float16. So there the panels are multiplied by the scale's power of two, and
/// this is the rest.
template <class T>
KERNELS_DEVICE float rest_of_scale(float scale) {
  return is_bfloat16<T> ? scale : __uint_as_float((__float_as_uint(scale) & 0x007fffffU) | 0x3f800000U);
}

template <class T>
KERNELS_DEVICE float power_of_scale(float scale) {
  return is_bfloat16<T> ? 1 : __uint_as_float(__float_as_uint(scale) & 0x7f800000U);
}

/// Multiplies the warp's rows by those powers.
template <class T, int Panels>
KERNELS_DEVICE void apply_powers(std::uint32_t first_panel, const token_numbers& scales) {
  if constexpr (!is_bfloat16<T>) {
    const float power = power_of_scale<T>(scales[16 * team_warp() + lane_index() % 16]);
    const std::uint32_t pair = rounded_pair<T>(power, power);
#pragma unroll
    for (int i = 0; i < 4 * Panels; ++i) {
      const std::uint32_t place = fragment_address<false>(panel_after(first_panel, i / 4), team_warp(), i % 4);
      fragment words;
      ptx::load_shared(words, place);
#pragma unroll
      for (std::uint32_t& word : words) asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(word) : "r"(pair));
      ptx::store_shared(place, words);
    }
  }
}

/// The reverse scan writes d_v, which is beta w, and the gradient of beta needs w back. Where beta is too small for
/// that, it writes w, and the gradients' kernel finishes d_v.
template <class T>
KERNELS_DEVICE bool is_tiny(float beta) {
  return fabsf(beta) < (is_bfloat16<T> ? 0x1p-30F : 0x1p-6F);
}

}  // namespace kernels::detail::recurrent_state
