// A chunk's rows of one head, between global memory and panels: by the copy engine, or by the lanes of a team.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include <kernels/detail/ptx/tensor_copy.cuh>
#include <kernels/recurrent_state/detail/delta_layer/chunks/panels.cuh>
#include <kernels/recurrent_state/detail/delta_layer/problem.cuh>

namespace kernels::detail::recurrent_state {

/// The widest way in which all of a kernel's rows can move.
enum class row_moves { elements, vectors, bulk };

struct panel_place {
  token_range tokens;
  int head, index;  ///< which 64 of the head's columns
};

/// Each warp moves its own 16 rows, and a lane always the same 16 bytes of them.
template <class T>
class panel_rows {
  static constexpr int n = vector_elements<T>;

 public:
  KERNELS_DEVICE panel_rows(const token_rows<T>& rows, int head_size, panel_place place, row_moves moves)
      : first_(rows.at(place.tokens.begin + row(0),
                       place.head * head_size + place.index * panel_width + lane_index() % 8 * n)),
        step_(4 * rows.stride),
        rows_(place.tokens.size()),
        columns_(head_size - place.index * panel_width - lane_index() % 8 * n),
        whole_(moves != row_moves::elements) {}

  /// The rest of the panel becomes zeros. They arrive with the thread's other copies.
  KERNELS_DEVICE void load(std::uint32_t panel) const {
    if (whole_) {
#pragma unroll
      for (int i = 0; i < 4; ++i) ptx::copy_or_zero(place(panel, i), first_ + i * step_, exists(i));
      return;
    }
#pragma unroll 1
    for (int i = 0; i < 4; ++i)
      ptx::store_shared(place(panel, i), load_elements<n>(first_ + i * step_, exists(i) ? columns_ : 0).word);
  }

  /// change(run, i) may alter a run of row(i) on its way.
  template <class Change>
  KERNELS_DEVICE void store(std::uint32_t panel, Change change) const {
    pack<T, n> runs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) ptx::load_shared(runs[i].word, place(panel, i));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      change(runs[i], i);
      if (whole_ && exists(i)) store_global<n>(first_ + i * step_, runs[i]);
    }
    if (whole_) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) store_elements<n>(first_ + i * step_, runs[i], exists(i) ? columns_ : 0);
  }

  KERNELS_DEVICE void store(std::uint32_t panel) const {
    store(panel, [](pack<T, n>&, int) {});
  }

  KERNELS_DEVICE static int row(int i) { return 16 * team_warp() + 4 * i + lane_index() / 8; }

 private:
  [[nodiscard]] KERNELS_DEVICE bool exists(int i) const { return row(i) < rows_ && columns_ > 0; }

  KERNELS_DEVICE static std::uint32_t place(std::uint32_t panel, int i) {
    return panel + swizzled_offset(row(i), lane_index() % 8);
  }

  T* first_;
  std::int64_t step_;
  int rows_, columns_;
  bool whole_;
};

/// An array of [tokens, heads, head_size].
template <class T>
struct head_rows {
  CUtensorMap map;  ///< only for row_moves::bulk
  token_rows<T> rows;
  int head_size;

  [[nodiscard]] KERNELS_DEVICE panel_rows<T> by_lanes(panel_place place, row_moves moves) const {
    return {rows, head_size, place, moves};
  }

  // One thread calls these, for a whole chunk.

  KERNELS_DEVICE void load(panel_place place, std::uint32_t panel, ptx::mbarrier done) const {
    if constexpr (has_wgmma) ptx::load_box(panel, map, column(place), place.head, token(place), done);
  }
  KERNELS_DEVICE void store(panel_place place, std::uint32_t panel) const {
    if constexpr (has_wgmma) ptx::store_box(map, column(place), place.head, token(place), panel);
  }
  KERNELS_DEVICE void prefetch(panel_place place) const {
    if constexpr (has_wgmma) ptx::prefetch_box(map, column(place), place.head, token(place));
  }

 private:
  KERNELS_DEVICE static int column(panel_place place) { return place.index * panel_width; }
  KERNELS_DEVICE static int token(panel_place place) { return static_cast<int>(place.tokens.begin); }
};

KERNELS_DEVICE void await_bulk_stores() {
  if constexpr (has_wgmma) ptx::await_stored_boxes();
}

/// Makes the head_rows of one call.
template <class T>
struct KERNELS_PER_LIBRARY row_describer {
  launcher& launch;
  const layer_problem<T>& layer;
  row_moves moves;

  /// `all` are the call's arrays beside q and k.
  template <class... Rows>
  row_describer(launcher& launches, const layer_problem<T>& problem, const Rows&... all)
      : launch(launches), layer(problem) {
    const std::initializer_list<std::int64_t> lengths = {layer.keys, layer.values, layer.q.stride, layer.k.stride,
                                                         all.stride...};
    const std::int64_t tokens = layer.sequences.all_tokens();
    const bool can_describe = tokens >= chunk_tokens && std::max(tokens, std::max(lengths)) <= INT32_MAX;
    moves = common_alignment({layer.q.data, layer.k.data, all.data...}, lengths, sizeof(T)) < vector_bytes
                ? row_moves::elements
            : launch.device().instructions.wgmma && can_describe ? row_moves::bulk
                                                                 : row_moves::vectors;
  }

  [[nodiscard]] head_rows<T> keys(const auto& rows) const { return describe(rows, layer.key_heads, layer.keys); }
  [[nodiscard]] head_rows<T> values(const auto& rows) const { return describe(rows, layer.heads, layer.values); }

 private:
  [[nodiscard]] head_rows<T> describe(const auto& rows, int heads, int head_size) const {
    head_rows<T> made = {{}, {const_cast<T*>(rows.data), rows.stride}, head_size};
    const auto wide = [](std::int64_t size) { return static_cast<cuuint64_t>(size); };
    if (moves == row_moves::bulk) {
      launch.record(ptx::describe_tensor(made.map, rows.data,
                                         {wide(head_size), wide(heads), wide(layer.sequences.all_tokens())},
                                         {panel_width, 1, chunk_tokens}, wide(rows.stride)));
    }
    return made;
  }
};

}  // namespace kernels::detail::recurrent_state
