// What a builder has been told: layers as single operations, and the levels and maps that they share.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <kernels/detail/host/checker.hpp>
#include <kernels/sparse_conv/level.hpp>
#include <kernels/sparse_network/layers.hpp>

namespace kernels::detail::sparse_network {

inline constexpr std::array size_axes = {&size3::x, &size3::y, &size3::z};
inline constexpr int none = -1;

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

/// A root is a level that the caller gives, as level 0 is. Any other is made from an earlier one.
struct level {
  std::string name;
  integer capacity = {};
  int parent = none;
  conv_window window = {};
  size3 output_padding = {0, 0, 0};
  int map = none;   ///< from the parent
  size3 grid = {};  ///< this and the rest are of a root
  std::int64_t batches = 1;
  bool fixed_grid = false, fixed_batches = false;
};

struct voxel_map {
  map_kind kind;
  int in, out;  ///< levels
  size3 kernel = {1, 1, 1}, dilation = {1, 1, 1};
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

  [[nodiscard]] bool multiplies() const { return kind == layer_kind::conv || kind == layer_kind::linear; }
};

struct graph {
  int axes = 3;
  std::optional<point_grid> points;  ///< of node 0
  std::vector<level> levels;
  std::vector<voxel_map> maps;
  std::vector<node> nodes;

  [[nodiscard]] int root_of(int index) const {
    while (levels[index].parent != none) index = levels[index].parent;
    return index;
  }

  /// Whether the caller gives that level's coordinates.
  [[nodiscard]] bool is_given(int index) const { return levels[index].parent == none && (index > 0 || !points); }

  /// `sizes`, with `missing` on the axes that the grid lacks.
  [[nodiscard]] size3 on_axes(size3 sizes, std::int64_t missing) const {
    for (int axis = axes; axis < 3; ++axis) sizes.*size_axes[axis] = missing;
    return sizes;
  }

  int shared_map(const voxel_map& wanted) {
    for (int i = 0; i < std::ssize(maps); ++i) {
      const voxel_map& map = maps[i];
      const bool same_voxels = map.kind == wanted.kind && map.in == wanted.in && map.out == wanted.out;
      if (same_voxels && same(map.kernel, wanted.kernel) && same(map.dilation, wanted.dilation)) return i;
    }
    maps.push_back(wanted);
    return static_cast<int>(maps.size()) - 1;
  }

  /// Returns the map onto that level.
  int shared_level(level wanted) {
    for (level& known : levels) {
      if (known.parent == wanted.parent && same(known.window, wanted.window) &&
          same(known.output_padding, wanted.output_padding)) {
        if (wanted.capacity > known.capacity) known.capacity = wanted.capacity;
        return known.map;
      }
    }
    wanted.map = shared_map({map_kind::strided, wanted.parent, static_cast<int>(levels.size()), wanted.window.kernel});
    return levels.emplace_back(wanted).map;
  }
};

struct builder_access;

}  // namespace kernels::detail::sparse_network
