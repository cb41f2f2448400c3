// What describes each layer of a network to network_builder, which is in builder.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kernels/activation.hpp>
#include <kernels/core.hpp>
#include <kernels/neighbor_map/voxel_args.hpp>
#include <kernels/sparse_conv/dense_args.hpp>
#include <kernels/sparse_conv/pool_args.hpp>
#include <kernels/sparse_norm/args.hpp>

namespace kernels {

/// Each BatchNorm, sum, activation and output counts as a layer.
inline constexpr std::int64_t max_network_layers = 4096;
inline constexpr std::int64_t max_network_channels = 1 << 16;
inline constexpr std::int64_t max_network_taps = 1 << 15;
inline constexpr std::int64_t max_joined_tensors = 64;

/// A layer's result, in the builder that returned it and in copies of that.
struct network_tensor {
  int index = -1;
};

/// A set of voxels, likewise.
struct network_level {
  int index = -1;
};

/// A grid of one or two dimensions leaves the later axes unset. Its coordinates are still rows of four, with 0 on those
/// axes, and whatever a kernel or a window says of them is ignored.
struct input_layer {
  detail::named_fields named_ = detail::named_fields();
  integer channels = {};
  size3 grid = {};
  integer capacity = {};  ///< the most voxels, of all batches together
  integer batches = 1;
  bool fixed_grid = false;     ///< the layers hold for this grid alone, so `resize` refuses another
  bool fixed_batches = false;  ///< likewise

  // The rest are for a model that reads its sizes from its coordinates, and are only for a network's first voxels.
  // `grid` or `batches` is then a capacity: a pass that needs more overflows. So does one that needs less, if a dense
  // output or global pooling has that size. `make_room` cures both.

  size3 grid_margin = {};       ///< on each axis, the grid is the largest coordinate plus this, which is at least 1
  bool reads_batches = false;   ///< the batches are the largest batch plus 1
  bool sorted_batches = false;  ///< a row whose batch is below that of the row before it is an error

  /// In place of `grid` and `batches`, for voxels that have no grid: their number of axes. Coordinates may then have
  /// any sign. Dense outputs, global pooling, and joining or merging rows need a grid.
  integer axes = {};
};

/// A part of network_builder::join_rows.
struct scaled_rows {
  network_tensor tensor = {};
  size3 scale = {1, 1, 1};  ///< multiplies its coordinates
};

/// For network_builder::merge_rows.
struct merge_layer {
  detail::named_fields named_ = detail::named_fields();
  size3 axes = {};        ///< the input's axis for each of the result's: {1, 2} drops the first of three
  integer capacity = {};  ///< by default, the input's
};

/// The voxels that a window makes. The fields are those of conv_layer.
struct level_layer {
  detail::named_fields named_ = detail::named_fields();
  std::string name = {};
  conv_window window = {};
  size3 output_padding = {0, 0, 0};
  integer capacity = {};
};

/// How points become the input's voxels, as in `voxelize`. A voxel's features are the mean of its points' channels.
struct point_grid {
  detail::named_fields named_ = detail::named_fields();
  integer capacity = {};       ///< the most points; the voxels' capacity if unset
  size3 position = {0, 1, 2};  ///< the channel of each axis
  point3 origin = {}, cell_size = {};
  size3 cells = {};  ///< points beyond are dropped; an axis that is unset is the grid's
};

/// The voxels on which a layer with a window has its outputs.
enum class window_outputs {
  reached,  ///< every cell that a tap joins to an input
  coarser,  ///< the cells floor(input / stride), whatever the kernel; only for voxels without a grid
  same,     ///< the input's own; not for pooling
  parent,   ///< those that a window made the input's from; not for pooling
};

/// What a layer multiplies in: the network's own type, int8, or float8_e4m3.
enum class precision { full, int8, fp8 };

/// Computes activation(batch_norm(convolution + bias) + residual), from the tensors NAME.weight and NAME.bias.
struct conv_layer {
  detail::named_fields named_ = detail::named_fields();
  std::string name = {};
  integer out_channels = {};
  conv_window window = {};  ///< of a strided or transposed layer, which makes new voxels; unset, it is submanifold
  size3 output_padding = {0, 0, 0};                ///< added to the grid that the window gives; may be negative
  size3 kernel = {3, 3, 3}, dilation = {1, 1, 1};  ///< of a submanifold layer
  std::optional<bool> bias = {};                   ///< unset, there is one if the weights have one
  std::string batch_norm = {};                     ///< the name of its tensors; empty for none
  double eps = 1e-5;
  std::optional<network_tensor> residual = {};
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;
  integer capacity = {};  ///< the most voxels that the window makes; see network_builder::conv
  integer groups = 1;     ///< as in grouped_conv_forward; each output's weights then have in_channels / groups inputs
  window_outputs onto = window_outputs::reached;
  /// calibrate_network sets this. In 8 bits, NAME.weight holds codes in the native weight_layout, and the convolution
  /// is NAME.weight_scale * the sum of NAME.weight * round(input / NAME.input_scale), channel by channel.
  kernels::precision precision = kernels::precision::full;
};

/// Normalises each row, and then multiplies by NAME.weight and adds NAME.bias.
struct norm_layer {
  detail::named_fields named_ = detail::named_fields();
  std::string name = {};  ///< empty if it has no tensors
  layer_norm_kind kind = layer_norm_kind::layer;
  double eps = 1e-5;
  std::optional<bool> bias = {};  ///< unset, there is one if the weights have one
};

/// The fields are those of conv_layer.
struct pool_layer {
  detail::named_fields named_ = detail::named_fields();
  std::string name = {};
  pooling kind = pooling::max;
  conv_window window = {};
  size3 kernel = {3, 3, 3}, dilation = {1, 1, 1};
  integer capacity = {};
  window_outputs onto = window_outputs::reached;
};

/// The rows of a tensor, in the executor's memory.
template <class T>
struct network_rows {
  T* features = nullptr;  ///< [capacity, channels]
  std::int64_t capacity = 0, channels = 0;
  std::int64_t stride = 0;               ///< elements from one row to the next
  const std::int32_t* coords = nullptr;  ///< [capacity, 4]
  const std::int32_t* count = nullptr;   ///< [1]: the rows in use; null at exact sizes, where all are
  std::int64_t batches = 0;
  size3 grid = {};
};

/// What a step of your own is given. The features have the network's element type.
struct custom_call {
  bool on_gpu = false;
  CUstream_st* stream = nullptr;  ///< a cudaStream_t
  std::span<const network_rows<const void>> inputs = {};
  network_rows<void> output = {};
};

/// What the backward pass of such a step is given. `inputs` and `output` still hold the forward pass's values.
struct custom_backward_call {
  bool on_gpu = false;
  CUstream_st* stream = nullptr;
  std::span<const network_rows<const void>> inputs = {};
  network_rows<const void> output = {}, d_output = {};
  std::span<const network_rows<void>> d_inputs = {};  ///< `features` is null for an input that needs no gradient
};

struct custom_layer {
  detail::named_fields named_ = detail::named_fields();
  std::string name = {};
  integer out_channels = {};
  /// Writes the output's rows in use. On the GPU it queues that work on the stream, and may be under graph capture.
  std::function<status(const custom_call&)> run = {};
  /// Optional. Overwrites the rows in use of `d_inputs`, in the same way. It runs whenever the output has a gradient,
  /// so it may also find those of parameters of your own.
  std::function<status(const custom_backward_call&)> backward = {};
};

/// An axis or a number that is unset stays as it is.
struct network_size {
  detail::named_fields named_ = detail::named_fields();
  size3 grid = {};
  integer batches = {};
  integer capacity = {};  ///< of the input's voxels. The capacities that later layers name change in proportion
  integer points = {};    ///< the capacity of the point grid
};

/// What makes a level. Global pooling's has a row for each batch.
enum class level_kind { input, window, joined, merged, batches };

/// A level is a set of voxels: the input's, or those that a layer makes. Points are reported as one too.
struct level_report {
  std::string name;  ///< "points", "input", or the first layer that makes it
  int level = 0;     ///< its number in the builder; -1 for points
  std::int64_t capacity = 0;
  /// `dropped` counts what was outside the grid: the points of `voxelize`, the inputs of a layer that makes the level,
  /// or for the input's level, the voxels that `dense` or global pooling could not place.
  produced_rows rows = {};
  level_kind kind = level_kind::input;
  std::int64_t batches = 0;  ///< this and the grid are the pass's own, if the network reads them from its coordinates
  size3 grid = {};
};

/// What the last forward pass needed. After a level that overflowed, `needed` counts only what was left.
struct network_report {
  bool overflow = false;
  std::vector<level_report> levels = {};
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
