// What the teams of a scan's block share: a ring of stages, each of which holds one chunk.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/recurrent_state/detail/delta_layer/chunks/decays.cuh>
#include <kernels/recurrent_state/detail/delta_layer/chunks/rows.cuh>

namespace kernels::detail::recurrent_state {

template <class T>
struct chunk_scan {
  head_rows<T> inputs;  ///< v, or in reverse the outputs' gradient
  head_rows<T> results;
  scan_states<T> states;
  std::uint32_t* kept;  ///< in the backward pass: the state that enters each chunk, in T
};

template <class T>
struct chunk_scans {
  head_rows<T> keys[2];    ///< k and q
  chunk_scan<T> scans[2];  ///< forward, and in the backward pass also in reverse. Each has a row of the grid
  layer_problem<T> layer;
  token_notes* notes;  ///< in the backward pass: those of each chunk and head
  scan_teamwork teams;
  row_moves moves;

  [[nodiscard]] KERNELS_HOST_DEVICE int blocks_of_head() const {
    return ceil_div(layer.values, teams.consumers * panel_width);
  }
};

inline constexpr int panel_words = panel_bytes / 4;

/// Where the kept panels of keys start, for a panel of a head's values.
template <int Panels, class T>
KERNELS_DEVICE std::int64_t kept_index(const layer_problem<T>& layer, std::int64_t chunk, int head, int value_panel) {
  return ((chunk * layer.heads + head) * ceil_div(layer.values, panel_width) + value_panel) * (Panels * panel_words);
}

struct stage_notes {
  token_notes tokens;
  /// The scales of the state's products with q and with k, of what is added to the state along k, and of w.
  token_numbers output, recall, update, result;
  float decay;
  std::uint64_t loaded, full, empty;
};

static_assert(most_scan_stages * sizeof(stage_notes) <= scan_notes_bytes);

template <int Panels>
struct scan_stage {
  std::uint32_t first_panel;
  stage_notes& notes;

  KERNELS_DEVICE scan_stage(std::byte* memory, const scan_teamwork& teams, int index)
      : first_panel(ptx::shared_address(memory) + scan_notes_bytes + index * teams.stage_bytes(Panels)),
        notes(reinterpret_cast<stage_notes*>(memory)[index]) {}

  [[nodiscard]] KERNELS_DEVICE std::uint32_t keys(int p) const { return panel_after(first_panel, p); }
  [[nodiscard]] KERNELS_DEVICE std::uint32_t queries(int p) const { return panel_after(first_panel, Panels + p); }
  [[nodiscard]] KERNELS_DEVICE std::uint32_t inverse() const { return panel_after(first_panel, 2 * Panels); }
  [[nodiscard]] KERNELS_DEVICE std::uint32_t scores() const { return panel_after(first_panel, 2 * Panels + 1); }
  /// A consumer's inputs, which it replaces by its results.
  [[nodiscard]] KERNELS_DEVICE std::uint32_t values(int consumer) const {
    return panel_after(first_panel, 2 * Panels + 2 + consumer);
  }
  /// For the producer: q and k have arrived.
  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier loaded() const { return {ptx::shared_address(&notes.loaded)}; }
  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier full() const { return {ptx::shared_address(&notes.full)}; }
  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier empty() const { return {ptx::shared_address(&notes.empty)}; }
};

/// A place in the ring.
struct ring_position {
  int index;
  std::uint32_t parity = 0;

  KERNELS_DEVICE void advance(int steps, int stages) {
    index += steps;
    if (index < stages) return;
    index -= stages;
    parity ^= 1U;
  }
};

/// The work of one block.
template <class T>
struct scan_block {
  const chunk_scans<T>& problem;
  const chunk_scan<T>& scan;
  head_of_sequence<T> own;
  int first_value_panel;
  std::byte* memory;
  std::int64_t first_chunk = chunk_list{problem.layer.sequences}.first_of(own.s);
};

}  // namespace kernels::detail::recurrent_state
