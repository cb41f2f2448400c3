// The arguments of maps between two sets of voxels. The calls are in neighbor_map.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <algorithm>
#include <cstdint>

#include <kernels/neighbor_map/args.hpp>

namespace kernels {

/// On each axis, tap k joins the cells   in = out * stride - padding + k * dilation   as in PyTorch's conv3d,
/// or if `transposed`,                   out = in * stride - padding + k * dilation   as in its conv_transpose3d.
/// tap = (kx * kernel.y + ky) * kernel.z + kz.
struct conv_window {
  detail::named_fields named_ = detail::named_fields();
  size3 kernel = {};  ///< odd or even
  size3 stride = {1, 1, 1}, padding = {0, 0, 0}, dilation = {1, 1, 1};
  bool transposed = false;
};

namespace detail {

/// One axis of a window, and the size of a dense convolution's output on it.
struct axis_window {
  std::int64_t kernel, stride, padding, dilation;
  bool transposed;

  static axis_window of(const conv_window& window, integer size3::* axis) {
    return {window.kernel.*axis, window.stride.*axis, window.padding.*axis, window.dilation.*axis, window.transposed};
  }

  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t output_size(std::int64_t size) const {
    const std::int64_t excess = 2 * padding - (kernel - 1) * dilation - 1;
    if (transposed) return (size - 1) * stride < excess ? 0 : (size - 1) * stride - excess;
    return size + excess < 0 ? 0 : (size + excess) / stride + 1;
  }
};

}  // namespace detail

/// The grid of a dense convolution's output. It is 0 on an axis where the window does not fit, or a size is invalid.
inline size3 output_grid(size3 grid, const conv_window& window) {
  const auto on = [&](integer size3::* axis) -> std::int64_t {
    const std::int64_t size = grid.*axis;
    const auto own = detail::axis_window::of(window, axis);
    if (std::min({size, own.kernel, own.stride, own.dilation}) < 1 || own.padding < 0) return 0;
    return std::max({size, own.kernel, own.stride, own.dilation, own.padding}) > INT32_MAX ? 0 : own.output_size(size);
  };
  return {on(&size3::x), on(&size3::y), on(&size3::z)};
}

/// Written, in the executor's memory, by a call that makes rows. If they do not fit, the first that do are kept.
struct produced_rows {
  std::int32_t count;     ///< the rows written; pass its address as the count of later calls
  std::int32_t needed;    ///< the capacity that would hold them all
  std::int32_t overflow;  ///< 1 if that is more than the capacity, else 0
  std::int32_t dropped;   ///< the inputs that were left out as invalid

  bool operator==(const produced_rows&) const = default;
};

/// For build_strided_map.
struct strided_map_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {};
  const std::int32_t* in_coords = nullptr;  ///< [in_rows, 4]
  integer batches = {};
  size3 grid = {};  ///< of the input, from (0, 0, 0)
  conv_window window = {};
  integer out_capacity = {};
  std::int32_t* out_coords = nullptr;  ///< [out_capacity, 4]
  std::int32_t* neighbors = nullptr;   ///< [out_capacity, taps]
  produced_rows* produced = nullptr;   ///< [1]
  size3 out_grid = {};                 ///< an axis that is left unset is that of output_grid(grid, window)
  const std::int32_t* in_count = nullptr;
  /// Says that the workspace is as the last call left it, and that this call differs from that one only in its capacity
  /// and outputs. It then skips most of the work. So a call with a capacity of 0 can find out how much room is needed.
  bool resume = false;
  /// Takes batches and cells of any sign, and makes every cell that a tap reaches. Leave `batches` and both grids
  /// unset. An input is dropped only if it reaches a cell beyond int32. With a grid, the call is faster.
  bool no_grid = false;
  bool coords_only = false;  ///< writes no map; `neighbors` must be null
  /// Optional [3], for a grid that only the device knows: on each axis, the cells of `out_grid` that may be outputs.
  const std::int32_t* out_limit = nullptr;
};

/// For build_map_onto.
struct map_onto_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {};
  const std::int32_t* in_coords = nullptr;   ///< [in_rows, 4]
  const std::int32_t* out_coords = nullptr;  ///< [out_rows, 4]
  conv_window window = {};
  std::int32_t* neighbors = nullptr;       ///< [out_rows, taps]
  std::int32_t* duplicate_rows = nullptr;  ///< optional [1]: how many output rows repeat a lower one
  const std::int32_t *in_count = nullptr, *out_count = nullptr;
  repeat_rule on_repeat = repeat_rule::isolated;  ///< for the output rows
  std::int32_t* first_rows = nullptr;  ///< optional [out_rows]: the lowest output row at each one's coordinate
};

/// For transpose_neighbor_map.
struct transpose_map_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, taps = {};
  const std::int32_t* neighbors = nullptr;  ///< [out_rows, taps]; entries that are not input rows are ignored
  std::int32_t* transposed = nullptr;       ///< [in_rows, taps]
  std::int32_t* lost_pairs = nullptr;       ///< optional [1]: how many entries gave way to a lower row, modulo 2^32
  const std::int32_t *in_count = nullptr, *out_count = nullptr;
  /// Optional [in_rows], from a map of the inputs' coordinates. It asks for repeat_rule::shared: a row of `transposed`
  /// that has a lower first row is a copy of that one.
  const std::int32_t* first_rows = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
