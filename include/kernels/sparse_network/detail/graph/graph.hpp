// What a builder has been told: layers as single operations, and the levels and maps that they share.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kernels/detail/host/checker.hpp>
#include <kernels/sparse_conv/level.hpp>
#include <kernels/sparse_conv/segment_args.hpp>
#include <kernels/sparse_network/layers.hpp>
#include <kernels/tensor_type.hpp>

namespace kernels::detail::sparse_network {

inline constexpr std::array size_axes = {&size3::x, &size3::y, &size3::z};
inline constexpr int none = -1;

inline bool is_set(integer value) { return value != integer::unset; }

inline bool same(const size3& a, const size3& b) { return a.x == b.x && a.y == b.y && a.z == b.z; }

inline bool same(const conv_window& a, const conv_window& b) {
  return same(a.kernel, b.kernel) && same(a.stride, b.stride) && same(a.padding, b.padding) &&
         same(a.dilation, b.dilation) && a.transposed == b.transposed;
}

/// A user's name in a message. A long one keeps its end, so that the cause still fits after it.
inline std::string in_quotes(const std::string& name) {
  constexpr std::size_t most = 64;
  return "'" + (name.size() <= most ? name : "..." + name.substr(name.size() - most)) + "'";
}

/// `cause`, as a failure of `subject`.
inline status about(const std::string& subject, const status& cause) {
  if (cause.ok()) return cause;
  return {cause.code(), cause.argument(), {subject.c_str(), ": ", cause.message()}, cause.cuda_error()};
}

/// tensor_type::other for full precision.
inline tensor_type code_type_of(precision kind) {
  return kind == precision::int8  ? tensor_type::int8
         : kind == precision::fp8 ? tensor_type::float8_e4m3
                                  : tensor_type::other;
}

struct scaled_level {
  int level;
  size3 scale;

  bool operator==(const scaled_level& other) const { return level == other.level && same(scale, other.scale); }
};

/// A root is a level that the caller gives, as level 0 is. Any other is made from earlier ones, the first of which is
/// its parent.
struct level {
  std::string name;
  integer capacity = {};
  int parent = none;
  conv_window window = {};
  size3 output_padding = {0, 0, 0};
  int map = none;  ///< from the parent
  level_kind kind = level_kind::input;
  int axes = 3;
  std::vector<scaled_level> parts = {};  ///< of a joined level
  size3 kept = {none, none, none};       ///< of a merged one: the parent's axis for each of its own
  size3 grid = {};  ///< this and the rest are of a root. Without a grid, it and `batches` are unset
  std::int64_t batches = 1;
  bool fixed_grid = false, fixed_batches = false;

  [[nodiscard]] bool is_made_of(int other) const {
    return parent == other || std::ranges::find(parts, other, &scaled_level::level) != parts.end();
  }

  /// `sizes`, with `missing` on the axes that the grid lacks.
  [[nodiscard]] size3 on_axes(size3 sizes, std::int64_t missing) const {
    for (int axis = axes; axis < 3; ++axis) sizes.*size_axes[axis] = missing;
    return sizes;
  }
};

/// Cuts the level `in` into a segment for each row of `out`, which is merged or has a row for each batch.
struct segmenting {
  int in, out;

  bool operator==(const segmenting&) const = default;
};

struct voxel_map {
  map_kind kind;
  int in, out;                                 ///< levels
  conv_window window = {.kernel = {1, 1, 1}};  ///< an inverse map has only its kernel
};

enum class layer_kind {
  input,
  conv,
  linear,
  pool,
  batch_norm,
  layer_norm,
  affine,
  add,
  activate,
  concat,
  rowwise,
  join,
  reduce,
  broadcast,
  dense,
  custom,
  output
};

/// Of the rows a and b. Those from `shift` on move channels, and have no b.
enum class row_function {
  product,
  sigmoid,
  tanh,
  sigmoid_gradient,  ///< a is the gradient of the result b
  tanh_gradient,     ///< likewise
  shift,             ///< channel c is a[c + offset], or zero past a's ends
  sum,               ///< each channel is the sum of a run of a's
  repeat             ///< each of a's channels fills a run
};

struct node {
  layer_kind kind;
  std::string name = {};
  std::vector<int> inputs = {};  ///< earlier nodes
  std::int64_t channels = 0;
  int level = 0, map = none;
  std::optional<bool> bias = {};
  double number = 0;  ///< a norm's eps, or an activation's slope
  activation function = activation::none;
  pooling pool = pooling::max;
  dense_layout layout = dense_layout::channels_first;
  std::function<status(const custom_call&)> run = {};
  std::function<status(const custom_backward_call&)> backward = {};
  std::int64_t groups = 1;
  layer_norm_kind norm = layer_norm_kind::layer;
  row_function rowwise = row_function::product;
  std::int64_t offset = 0;
  size3 axis_order = {0, 1, 2};
  int segmenting = none;
  reduction reduces = reduction::sum;
  kernels::precision precision = kernels::precision::full;

  [[nodiscard]] bool multiplies() const { return kind == layer_kind::conv || kind == layer_kind::linear; }
};

struct graph {
  std::optional<point_grid> points;  ///< of node 0
  size3 grid_margin = {};            ///< this and the flags are of level 0
  bool reads_batches = false, sorted_batches = false;
  std::vector<level> levels;
  std::vector<voxel_map> maps;
  std::vector<segmenting> segmentings;
  std::vector<node> nodes;

  /// That of its layers in 8 bits, which all have one.
  [[nodiscard]] tensor_type code_type() const {
    const auto found =
        std::ranges::find_if(nodes, [](const node& layer) { return layer.precision != precision::full; });
    return code_type_of(found != nodes.end() ? found->precision : precision::full);
  }

  [[nodiscard]] bool reads_grid() const { return is_set(grid_margin.x); }

  /// Whether a pass must look at the coordinates of level 0 as a whole.
  [[nodiscard]] bool reads_sizes() const { return reads_grid() || reads_batches || sorted_batches; }

  [[nodiscard]] bool has_grid(int index) const { return is_set(levels[root_of(index)].grid.x); }

  /// Whether only a pass knows that level's grid.
  [[nodiscard]] bool has_read_grid(int index) const { return reads_grid() && root_of(index) == 0; }

  [[nodiscard]] int root_of(int index) const {
    while (levels[index].parent != none) index = levels[index].parent;
    return index;
  }

  /// Whether the caller gives that level's coordinates.
  [[nodiscard]] bool is_given(int index) const { return levels[index].parent == none && (index > 0 || !points); }

  int shared_map(const voxel_map& wanted) {
    for (int i = 0; i < std::ssize(maps); ++i) {
      const voxel_map& map = maps[i];
      const bool same_voxels = map.kind == wanted.kind && map.in == wanted.in && map.out == wanted.out;
      if (same_voxels && same(map.window, wanted.window)) return i;
    }
    maps.push_back(wanted);
    return static_cast<int>(maps.size()) - 1;
  }

  int shared_segmenting(const segmenting& wanted) {
    const auto index = static_cast<int>(std::ranges::find(segmentings, wanted) - segmentings.begin());
    if (index == std::ssize(segmentings)) segmentings.push_back(wanted);
    return index;
  }

  int shared_level(level wanted) {
    for (int i = 0; i < std::ssize(levels); ++i) {
      level& known = levels[i];
      if (known.kind == wanted.kind && known.parent == wanted.parent && same(known.window, wanted.window) &&
          same(known.output_padding, wanted.output_padding) && known.parts == wanted.parts &&
          same(known.kept, wanted.kept)) {
        if (wanted.capacity > known.capacity) known.capacity = wanted.capacity;
        return i;
      }
    }
    const auto index = static_cast<int>(levels.size());
    if (wanted.kind == level_kind::window)
      wanted.map = shared_map({map_kind::strided, wanted.parent, index, wanted.window});
    levels.push_back(std::move(wanted));
    return index;
  }
};

struct builder_access;

}  // namespace kernels::detail::sparse_network
