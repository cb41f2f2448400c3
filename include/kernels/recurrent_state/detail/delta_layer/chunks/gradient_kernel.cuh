// The gradients of the tokens, after both scans. A block takes one chunk of one key head. In the terms of
// scan_kernel.cuh, with F the lower part of D * dO R^T B, and H the strictly lower part of -D * B W R^T B, each of
// three teams sums one of these over the value heads:
//   0. dQ = E dO S^T + F K
//   1. dK where it reads the state = -E B W S^T + H K
//   2. dK where it writes the state = L B R dS^T + F^T Q + H^T K
// The products of these rows with their own q or k tell how the gradient of the log decay changes from token to token.
// F and H are rounded once for both of their uses, so that their parts of those changes cancel as they should.
// The sums include the scales that normalise q and k.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/recurrent_state/detail/delta_layer/chunks/gradient_stages.cuh>

namespace kernels::detail::recurrent_state {

template <class T, int Panels>
class gradient_block {
  /// The sums of four panels leave too few registers for wgmma, whose operands would be spilled around each product.
  static constexpr bool by_wgmma = has_wgmma && Panels < 4;

 public:
  KERNELS_DEVICE gradient_block(const chunk_gradients<T>& problem, std::byte* memory, int chunk, token_range tokens)
      : at_(problem, memory, chunk, tokens), layer_(problem.layer) {}

  KERNELS_DEVICE void run() {
    at_.start();
    const int first_head = at_.key_head * layer_.group, last_head = first_head + layer_.group - 1;
    const int value_panels = ceil_div(layer_.values, panel_width);
#pragma unroll 1
    for (int head = first_head; head <= last_head; ++head) {
      tile pairs = {};
      float overlap = 0;
#pragma unroll 1
      for (int panel = 0; panel < value_panels; ++panel) {
        at_.await();
        if (head == first_head && panel == 0 && team_ != of_writes) apply_powers<T, Panels>(own_rows(), own_scales());
        if (team_ == of_writes) overlap += state_overlap();
        start_products(pairs);
        if (team_ == of_reads) finish_d_v({at_.tokens, head, panel});
        await_products<0>(pairs);
        await_products<0>(sums_);
        __syncthreads();
        if (panel < value_panels - 1) at_.advance();
      }
      finish_head(pairs, overlap);
      if (head == last_head) break;
      at_.advance();
      store_gates(head);
    }
    finish_rows();
    store_gates(last_head);
  }

 private:
  [[nodiscard]] KERNELS_DEVICE std::uint32_t own_rows() const { return at_.keys(team_ == of_queries ? 0 : 1); }
  [[nodiscard]] KERNELS_DEVICE const token_numbers& own_scales() const {
    return team_ == of_queries ? at_.of_tokens().query_scales : at_.of_tokens().key_scales;
  }

  /// What scales the team's row t, without the decays.
  [[nodiscard]] KERNELS_DEVICE float outer_scale(int t) const {
    const float beta = at_.of_tokens().beta[t];
    return rest_of_scale<T>(own_scales()[t]) * (team_ == of_queries  ? layer_.scale
                                                : team_ == of_writes ? beta
                                                : is_tiny<T>(beta)   ? -beta
                                                                     : -1);
  }

  KERNELS_DEVICE void start_products(tile& pairs) {
    factor words;
    load_factor(words, at_.operand(team_));
    float scales[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int t = own_row(half);
      scales[half] =
          outer_scale(t) * (team_ == of_writes ? at_.of_tokens().until_end(t) : at_.of_tokens().since_start(t));
    }
    fill_factor<T>(words, [&](int e) { return element_of<T>(words, e) * scales[e / 2 % 2]; });
    // The last team does not need `pairs`, but wgmma under a condition would be made to wait.
    if (by_wgmma || team_ != of_writes) multiply_panels<T, by_wgmma>(pairs, at_.operand(team_), at_.operand(of_writes));
#pragma unroll
    for (int p = 0; p < Panels; ++p)
      multiply<T, along::kept_rows, by_wgmma>(sums_[p], words, panel_after(at_.states(team_ == of_writes ? 1 : 0), p));
    if constexpr (by_wgmma) commit_products();
  }

  /// This thread's part of the sum of S * dS, from the diagonals of their blocks' products.
  [[nodiscard]] KERNELS_DEVICE float state_overlap() const {
    float products[8] = {};
    const int lane = lane_index(), swapped = lane / 16 * 8 + lane / 8 % 2 * 16 + lane % 8;
#pragma unroll
    for (int i = 0; i < 4 * Panels; ++i) {
      const int first = (4 * i + team_warp()) * warp_size;
      fragment state, d_state;
      ptx::load_matrices(state, at_.states(0) + (first + lane) * vector_bytes);
      ptx::load_matrices(d_state, at_.states(1) + (first + swapped) * vector_bytes);
      multiply_fragments<T>(products, state, d_state);
    }
    const int column = lane / 4 - own_column(0);
    return column == 0 ? products[0] + products[6] : column == 1 ? products[1] + products[7] : 0;
  }

  /// Multiplies the rows with a tiny beta by it.
  KERNELS_DEVICE void finish_d_v(panel_place place) const {
    const token_numbers& beta = at_.of_tokens().beta;
    if (__any_sync(all_lanes, is_tiny<T>(beta[tended_row()])) == 0) return;
    at_.problem.operands[of_reads]
        .by_lanes(place, at_.problem.moves)
        .store(at_.operand(of_reads), [&](auto& run, int i) {
          const float own = beta[panel_rows<T>::row(i)];
          float values[vector_elements<T>];
#pragma unroll
          for (int e = 0; e < vector_elements<T>; ++e) values[e] = to_compute(run.get(e)) * (is_tiny<T>(own) ? own : 1);
          run = round_pack<T>(values);
        });
  }

  /// The products of the team's two rows of sums with their own q or k.
  KERNELS_DEVICE void multiply_with_own(float (&dots)[2]) const {
    float parts[2][2] = {};
#pragma unroll
    for (int p = 0; p < Panels; ++p) {
      factor words;
      load_factor(words, panel_after(own_rows(), p));
#pragma unroll
      for (int e = 0; e < 32; ++e) parts[e / 2 % 2][e % 2] += element_of<T>(words, e) * sums_[p][e];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) dots[half] = row_sum(parts[half][0] + parts[half][1]);
  }

  /// Stores F or H, and from the diagonal of W R^T the gradient of beta.
  KERNELS_DEVICE void store_pairs(tile& pairs) const {
    if (team_ == of_reads) {
      float diagonal[2];
      take_diagonal(diagonal, pairs);
      const float beta = at_.of_tokens().beta[tended_row()];
      if (tends_row())
        at_.notes.d_beta[tended_row()] = __fdividef(of_tended_row(diagonal), is_tiny<T>(beta) ? 1 : beta);
    }
    const float rows[2] = {outer_scale(own_row(0)), outer_scale(own_row(1))};
    at_.of_tokens().each_element([](float scale, float beta) { return rest_of_scale<T>(scale) * beta; },
                                 team_ == of_reads ? 1 : 0,
                                 [&](int e, float weight) { pairs[e] *= weight * rows[e / 2 % 2]; });
    factor words;
    round_tile<T>(words, pairs);
    store_factor(at_.operand(team_), words);
  }

  KERNELS_DEVICE void add_product(factor& words, std::uint32_t first_panel) {
#pragma unroll
    for (int p = 0; p < Panels; ++p) multiply<T, along::rows, by_wgmma>(sums_[p], words, panel_after(first_panel, p));
    if constexpr (by_wgmma) commit_products();
    await_products<0>(sums_);
  }

  /// F and H take the places of the stage's first two operands.
  KERNELS_DEVICE void finish_head(tile& pairs, float overlap) {
    float dots[2];
    if (team_ == of_writes) {
      multiply_with_own(dots);
      const float written = lane_index() % 4 == 0 ? (dots[0] - dots_[0]) + (dots[1] - dots_[1]) : 0;
      const float at_end = warp_sum(written + overlap * exp2f(at_.of_tokens().total()));
      if (lane_index() == 0) at_.notes.at_end[team_warp()] = at_end;
    } else {
      store_pairs(pairs);
    }
    publish_panels();
    __syncthreads();
    factor words;
    if (team_ == of_writes) {
      load_factor<true>(words, at_.operand(of_queries));
      add_product(words, at_.keys(0));
      load_factor<true>(words, at_.operand(of_reads));
    } else {
      load_factor(words, at_.operand(team_));
    }
    add_product(words, at_.keys(1));
    multiply_with_own(dots);
    if (tends_row()) at_.notes.changes[team_][tended_row()] = of_tended_row(dots) - of_tended_row(dots_);
    dots_[0] = dots[0];
    dots_[1] = dots[1];
    __syncthreads();
  }

  KERNELS_DEVICE void store_gates(int head) const {
    if (warp_index() != 4 * of_writes) return;
    const gradient_notes& notes = at_.notes;
    const int t = 2 * lane_index();
    const auto change = [&](int i) {
      return notes.changes[of_queries][i] - notes.changes[of_writes][i] + notes.changes[of_reads][i];
    };
    head_gates<T>(layer_, head)
        .store_gradients(at_.problem.d, at_.tokens,
                         notes.at_end[0] + notes.at_end[1] + notes.at_end[2] + notes.at_end[3],
                         {change(t), change(t + 1)}, {notes.d_beta[t], notes.d_beta[t + 1]});
  }

  /// Adds the two parts of dK, undoes the normalising, and stores both gradients by way of the panels of q and k.
  KERNELS_DEVICE void finish_rows() {
    const std::uint32_t exchange = at_.states(0) + team_thread() * vector_bytes;
#pragma unroll
    for (int i = 0; i < 8 * Panels && team_ == of_writes; ++i) {
      const float* four = &sums_[i / 8][i % 8 * 4];
      ptx::store_shared(exchange + i * team_threads * vector_bytes,
                        round_pack<float>({four[0], four[1], four[2], four[3]}).word);
    }
    token_numbers& written = at_.notes.written;
    if (team_ == of_writes && tends_row()) written[tended_row()] = of_tended_row(dots_);
    __syncthreads();
    if (team_ == of_writes) return;
#pragma unroll
    for (int i = 0; i < 8 * Panels && team_ == of_reads; ++i) {
      pack<float, 4> four;
      ptx::load_shared(four.word, exchange + i * team_threads * vector_bytes);
#pragma unroll
      for (int e = 0; e < 4; ++e) sums_[i / 8][i % 8 * 4 + e] += four.get(e);
    }
    float along_row[2], powers[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float scale = own_scales()[own_row(half)], rest = rest_of_scale<T>(scale);
      const float dot = dots_[half] + (team_ == of_reads ? written[own_row(half)] : 0);
      along_row[half] = layer_.normalise ? dot * rest * rest : 0;
      powers[half] = power_of_scale<T>(scale);
    }
#pragma unroll
    for (int p = 0; p < Panels; ++p) {
      factor words;
      load_factor(words, panel_after(own_rows(), p));
      fill_factor<T>(words, [&](int e) {
        return (sums_[p][e] - element_of<T>(words, e) * along_row[e / 2 % 2]) * powers[e / 2 % 2];
      });
      __syncwarp();
      store_factor(panel_after(own_rows(), p), words);
    }
    store_rows();
  }

  KERNELS_DEVICE void store_rows() const {
    publish_panels();
    synchronise_team(team_);
    const head_rows<T>& rows = at_.problem.d_keys[team_];
    if (at_.bulk && team_thread() != 0) return;
#pragma unroll 1
    for (int p = 0; p < Panels; ++p) {
      const panel_place place = {at_.tokens, at_.key_head, p};
      const std::uint32_t panel = panel_after(own_rows(), p);
      at_.bulk ? rows.store(place, panel) : rows.by_lanes(place, at_.problem.moves).store(panel);
    }
    await_bulk_stores();
  }

  gradient_stages<T, Panels> at_;
  const layer_problem<T>& layer_;
  int team_ = at_.team;
  tile sums_[Panels] = {};
  float dots_[2] = {};  ///< multiply_with_own, after the last head
};

template <class T, int Panels>
static __global__ void __launch_bounds__(gradient_threads, 1)
    chunk_gradient_kernel(const __grid_constant__ chunk_gradients<T> problem) {
  if constexpr (KERNELS_ARCH >= 800) {
    extern __shared__ __align__(1024) std::byte swizzled_memory[];
    await_previous_kernel();
    const int chunk = block_index() / problem.layer.key_heads;
    const token_range tokens = chunk_list{problem.layer.sequences}[chunk];
    if (tokens.size() > 0) gradient_block<T, Panels>(problem, swizzled_memory, chunk, tokens).run();
  }
}

}  // namespace kernels::detail::recurrent_state
