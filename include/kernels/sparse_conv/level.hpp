// Sets of voxels, and the maps between them: which calls build a map, and which plans its layers need.
//
// These structs own no memory and launch nothing. They describe arrays of the caller's, and write out the arguments of
// the calls in neighbor_map.hpp and sparse_conv.hpp. The network and the PyTorch package both follow them.
//
// The rule for repeats: rows may share a coordinate. The lowest of them is their first row, and the only one that other
// rows read. Under repeat_rule::shared each gets the same neighbours, and in a submanifold map its own features at the
// centre tap. Then inverse maps and input gradients need to know each row's first row.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/neighbor_map/strided_args.hpp>
#include <kernels/sparse_conv/backward_args.hpp>

namespace kernels {

/// A set of voxels.
struct sparse_level {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};                     ///< with `count`, a capacity
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  const std::int32_t* count = nullptr;   ///< optional [1]
  integer batches = {};
  size3 grid = {};        ///< if this and `batches` are unset, there is no grid, and coordinates may have any sign
  bool distinct = false;  ///< no coordinate repeats, as in every level that a strided map or voxelize makes
  std::int32_t* first_rows = nullptr;  ///< [rows], for the maps onto it that share repeats

  [[nodiscard]] bool has_grid() const { return batches != integer::unset || grid.x != integer::unset; }

  /// Writes `first_rows`, unless a submanifold or an `onto` map has. `scratch` is [rows].
  [[nodiscard]] neighbor_map_args first_rows_call(std::int32_t* scratch) const {
    return {.rows = rows,
            .coords = coords,
            .kernel = {1, 1, 1},
            .neighbors = scratch,
            .row_count = count,
            .first_rows = first_rows};
  }

  /// `list` is [rows + 1]: the rows that repeat another, and last their number.
  [[nodiscard]] list_repeats_args repeats_call(std::int32_t* list) const {
    return {.rows = rows, .first_rows = first_rows, .repeats = list, .repeat_count = list + rows, .row_count = count};
  }
};

enum class map_kind {
  submanifold,  ///< from a level onto itself
  strided,      ///< onto the level that its window makes
  onto,         ///< of a window, onto a level that exists
  inverse,      ///< back along a strided map
  identity,     ///< of a linear layer: it has one tap, and no array
  foreign,      ///< any array of the caller's
};

/// A layer over a map. Depthwise layers and pooling read the map row by row; the others read its plan. If that
/// has halos, depthwise layers read those.
struct map_reader {
  bool by_rows = false;
  bool input_gradient = false;
};

/// What a layer needs on the GPU. The reference always reads the map itself.
struct map_needs {
  bool neighbors = false;
  bool plan = false;             ///< from plan_call
  bool transposed_plan = false;  ///< from transpose_call and then transposed_plan_call
  bool repeats = false;          ///< from out.repeats_call

  bool operator==(const map_needs&) const = default;
};

/// A map from the rows of `in` to those of `out`.
struct level_map {
  detail::named_fields named_ = detail::named_fields();
  map_kind kind = map_kind::foreign;
  sparse_level in = {}, out = {};
  integer taps = {};
  conv_window window = {};  ///< a submanifold map takes only its kernel and dilation
  repeat_rule on_repeat = repeat_rule::shared;
  std::int32_t* neighbors = nullptr;  ///< [out.rows, taps]
  bool halos = false;                 ///< of its plan

  /// Whether it is the kind of map that halos_repay speaks of.
  [[nodiscard]] bool suits_halos() const {
    const auto is_cube = [](size3 sizes, int side) { return sizes.x == side && sizes.y == side && sizes.z == side; };
    return kind == map_kind::submanifold && is_cube(window.kernel, 3) && is_cube(window.dilation, 1);
  }

  /// Whether some of its rows may be copies of others. It then needs out.first_rows.
  [[nodiscard]] bool shares_repeats() const {
    const bool follows_rule = kind == map_kind::submanifold || kind == map_kind::onto || kind == map_kind::inverse;
    return follows_rule && on_repeat == repeat_rule::shared && !out.distinct;
  }

  /// Whether no two rows name one input under one tap, so that transpose_call loses nothing. A strided map and its
  /// inverse then are each other's transpose, and the plan of either is the transposed plan of the other.
  [[nodiscard]] bool has_transpose() const { return kind != map_kind::foreign && !shares_repeats(); }

  [[nodiscard]] map_needs needs(map_reader reader) const {
    const bool by_rows = reader.by_rows && kind != map_kind::identity;
    const bool own_transpose = kind == map_kind::submanifold || kind == map_kind::identity;
    return {.neighbors = by_rows || (reader.input_gradient && kind == map_kind::foreign),
            .plan = !by_rows || halos,
            .transposed_plan = reader.input_gradient && !by_rows && !own_transpose && kind != map_kind::foreign,
            .repeats = reader.input_gradient && shares_repeats()};
  }

  // One of these four writes `neighbors`, as `kind` says. The first two also write out.first_rows, unless it is null.

  [[nodiscard]] neighbor_map_args submanifold_call() const {
    return {.rows = out.rows,
            .coords = out.coords,
            .kernel = window.kernel,
            .dilation = window.dilation,
            .neighbors = neighbors,
            .row_count = out.count,
            .on_repeat = on_repeat,
            .first_rows = out.first_rows};
  }

  [[nodiscard]] map_onto_args onto_call() const {
    return {.in_rows = in.rows,
            .out_rows = out.rows,
            .in_coords = in.coords,
            .out_coords = out.coords,
            .window = window,
            .neighbors = neighbors,
            .in_count = in.count,
            .out_count = out.count,
            .on_repeat = on_repeat,
            .first_rows = out.first_rows};
  }

  /// It also writes the coordinates of `out`, and their number.
  [[nodiscard]] strided_map_args strided_call(std::int32_t* out_coords, produced_rows* produced) const {
    return {.in_rows = in.rows,
            .in_coords = in.coords,
            .batches = in.batches,
            .grid = in.grid,
            .window = window,
            .out_capacity = out.rows,
            .out_coords = out_coords,
            .neighbors = neighbors,
            .produced = produced,
            .out_grid = out.grid,
            .in_count = in.count,
            .no_grid = !in.has_grid()};
  }

  /// `onward` is the array of the map that it inverts.
  [[nodiscard]] transpose_map_args inverse_call(const std::int32_t* onward) const {
    return {.in_rows = out.rows,
            .out_rows = in.rows,
            .taps = taps,
            .neighbors = onward,
            .transposed = neighbors,
            .in_count = out.count,
            .out_count = in.count,
            .first_rows = shares_repeats() ? out.first_rows : nullptr};
  }

  /// Give it its `storage` and its `plan`.
  [[nodiscard]] sparse_conv_plan_args plan_call() const {
    return {.rows = out.rows,
            .taps = taps,
            .neighbors = neighbors,
            .row_count = out.count,
            .identity = kind == map_kind::identity,
            .coords = out.coords,
            .halos = halos};
  }

  /// `transposed` is [in.rows, taps].
  [[nodiscard]] transpose_map_args transpose_call(std::int32_t* transposed) const {
    return {.in_rows = in.rows,
            .out_rows = out.rows,
            .taps = taps,
            .neighbors = neighbors,
            .transposed = transposed,
            .in_count = in.count,
            .out_count = out.count};
  }

  [[nodiscard]] sparse_conv_plan_args transposed_plan_call(const std::int32_t* transposed) const {
    return {.rows = in.rows, .taps = taps, .neighbors = transposed, .row_count = in.count, .coords = in.coords};
  }

  /// Tells a backward pass the cheapest right way to d_input. Where `needs` does not ask for them, the other two
  /// arguments may be null.
  template <class T, class W>
  void route_input_gradient(sparse_conv_backward_args<T, W>& call, const sparse_conv_plan* transposed_plan,
                            const std::int32_t* repeats) const {
    call.repeated_inputs = kind == map_kind::foreign;
    call.symmetric = kind == map_kind::submanifold || kind == map_kind::identity;
    call.transposed_plan = transposed_plan;
    route_repeats(call, repeats);
  }

  /// The part of that which pooling needs too.
  template <class Backward>
  void route_repeats(Backward& call, const std::int32_t* repeats) const {
    if (!shares_repeats()) return;
    call.first_rows = out.first_rows;
    call.repeats = repeats;
    call.repeat_count = repeats + out.rows;
  }
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
