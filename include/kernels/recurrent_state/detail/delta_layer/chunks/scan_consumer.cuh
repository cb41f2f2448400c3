// A scan's consumer. It holds 64 values of the state in registers, as rows of keys, and so works on the transposes of
// scan_kernel.cuh's formulas: each result is the left factor of the next product, and never leaves the registers.
#pragma once

#include <kernels/recurrent_state/detail/delta_layer/chunks/scan_stage.cuh>

namespace kernels::detail::recurrent_state {

template <class T, int Panels, scan_kind Kind>
class scan_consumer {
  static constexpr bool reverse = Kind == scan_kind::sensitivities, has_outputs = Kind == scan_kind::outputs;
  using stage = scan_stage<Panels>;

 public:
  KERNELS_DEVICE scan_consumer(const scan_block<T>& block, int consumer)
      : block_(block), consumer_(consumer), value_panel_(block.first_value_panel + consumer) {}

  KERNELS_DEVICE void run() {
    const head_of_sequence<T>& own = block_.own;
    const int2 corner = {own_column(0), value_panel_ * panel_width + own_row(0)};
    const auto place = [](int e) { return int2{e / 4 * 8 + e % 2, e / 2 % 2 * 8}; };
    float ends[32 * Panels];
    own.load_state(ends, block_.scan.states, reverse, corner, place);
    // New values, which the compiler can put where wgmma needs them. Or else it copies the state after every chunk.
#pragma unroll
    for (int e = 0; e < 32 * Panels; ++e)
      asm volatile("add.f32 %0, %1, 0f00000000;" : "=f"(state_[e / 32][e % 32]) : "f"(ends[e]));
    const int chunks = own.chunks();
    const bool keeps = !has_outputs && value_panel_ * panel_width < own.layer.values;
    const auto kept_of = [&](std::int64_t chunk) {
      return kept_index<Panels>(own.layer, chunk, own.head, value_panel_);
    };
    const std::int64_t kept_step = (kept_of(1) - kept_of(0)) * (reverse ? -1 : 1);
    std::int64_t next_kept = kept_of(block_.first_chunk + (reverse ? chunks - 1 : 0));
    ring_position position = {0};
#pragma unroll 1
    for (int step = 0; step < chunks; ++step, position.advance(1, block_.problem.teams.stages)) {
      const stage at(block_.memory, block_.problem.teams, position.index);
      std::uint32_t* kept = keeps ? block_.scan.kept + next_kept : nullptr;
      next_kept += kept_step;
      at.full().wait(position.parity);
      if constexpr (reverse) {
        go_back(at, kept);
      } else {
        go_on(at, kept);
      }
      publish_panels();
      at.empty().arrive();
    }
#pragma unroll
    for (int e = 0; e < 32 * Panels; ++e) ends[e] = state_[e / 32][e % 32];
    own.store_state(ends, block_.scan.states, reverse, corner, place);
  }

 private:
  /// Multiplies the state by k and perhaps q, and keeps it if there is a place.
  KERNELS_DEVICE void read_state(const stage& at, std::uint32_t* kept, tile& recalled, tile& output) {
    constexpr int together = Panels < 2 ? Panels : 2;
#pragma unroll
    for (int first = 0; first < Panels; first += together) {
      if (first > 0) await_products<0>();
      factor words[together];
#pragma unroll
      for (int p = 0; p < together; ++p) round_tile<T>(words[p], state_[first + p]);
#pragma unroll
      for (int p = 0; p < together; ++p) multiply<T, along::columns>(recalled, words[p], at.keys(first + p));
      commit_products();
      if constexpr (has_outputs) {
#pragma unroll
        for (int p = 0; p < together; ++p) multiply<T, along::columns>(output, words[p], at.queries(first + p));
        commit_products();
      } else if (kept != nullptr) {
        std::uint32_t* own = kept + first * panel_words + team_warp() * 16 * warp_size + lane_index();
#pragma unroll
        for (int i = 0; i < 16 * together; ++i)
          own[i / 16 * panel_words + i % 16 * warp_size] = words[i / 16][i / 4 % 4][i % 4];
      }
    }
  }

  KERNELS_DEVICE void decay_state(const stage& at) {
    const float decay = at.notes.decay;
#pragma unroll
    for (int e = 0; e < 32 * Panels; ++e) state_[e / 32][e % 32] *= decay;
  }

  KERNELS_DEVICE static void scale_columns(tile& values, const token_numbers& scales) {
#pragma unroll
    for (int e = 0; e < 32; ++e) values[e] *= scales.of_column(e);
  }

  /// Adds words * (the panels from `first` on) to the state.
  KERNELS_DEVICE void add_to_state(factor& words, std::uint32_t first) {
#pragma unroll
    for (int p = 0; p < Panels; ++p) multiply<T, along::rows>(state_[p], words, panel_after(first, p));
    commit_products();
  }

  /// A lane overwrites values that others of its warp have read.
  KERNELS_DEVICE void replace_inputs(const stage& at, const factor& results) const {
    __syncwarp();
    store_factor<true>(at.values(consumer_), results);
  }

  KERNELS_DEVICE void go_on(const stage& at, std::uint32_t* kept) {
    tile recalled = {}, output = {};
    factor words, update;
    read_state(at, kept, recalled, output);
    await_products<0>(recalled);
    if constexpr (has_outputs) await_products<0>(output);
    load_factor<true>(words, at.values(consumer_));
    fill_factor<T>(words, [&](int e) { return element_of<T>(words, e) + recalled[e] * at.notes.recall.of_column(e); });

    tile residuals = {};
    multiply<T, along::columns>(residuals, words, at.inverse());
    commit_products();
    if constexpr (has_outputs) scale_columns(output, at.notes.output);
    decay_state(at);
    await_products<0>(residuals);

    round_tile<T>(words, residuals);
    if constexpr (has_outputs) {
      multiply<T, along::columns>(output, words, at.scores());
      commit_products();
    }
    fill_factor<T>(update, [&](int e) { return residuals[e] * at.notes.update.of_column(e); });
    add_to_state(update, at.keys(0));
    if constexpr (has_outputs) {
      await_products<1>(output);
      round_tile<T>(words, output);
    }
    replace_inputs(at, words);
    await_products<0>(state_);
  }

  KERNELS_DEVICE void go_back(const stage& at, std::uint32_t* kept) {
    tile d_changes = {}, unused = {};
    factor words, update;
    read_state(at, kept, d_changes, unused);
    decay_state(at);
    load_factor<true>(words, at.values(consumer_));
    fill_factor<T>(update, [&](int e) { return element_of<T>(words, e) * at.notes.output.of_column(e); });
    await_products<0>(d_changes);

    scale_columns(d_changes, at.notes.recall);
    multiply<T, along::rows>(d_changes, words, at.scores());
    commit_products();
    add_to_state(update, at.queries(0));
    await_products<1>(d_changes);
    round_tile<T>(words, d_changes);
    await_products<0>(state_);

    tile sensitivities = {};
    multiply<T, along::rows>(sensitivities, words, at.inverse());
    commit_products();
    await_products<0>(sensitivities);
    fill_factor<T>(update, [&](int e) { return sensitivities[e] * at.notes.update.of_column(e); });
    add_to_state(update, at.keys(0));
    fill_factor<T>(words, [&](int e) { return sensitivities[e] * at.notes.result.of_column(e); });
    replace_inputs(at, words);
    await_products<0>(state_);
  }

  const scan_block<T>& block_;
  int consumer_, value_panel_;
  tile state_[Panels] = {};
};

}  // namespace kernels::detail::recurrent_state
