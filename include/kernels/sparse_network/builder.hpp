// Describes a network, layer by layer. Host code: nothing runs, and no weights are needed yet.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include <kernels/sparse_network/detail/graph/graph.hpp>
#include <kernels/sparse_network/layers.hpp>

namespace kernels {

/// The capacity that suits inputs of about `rows`: a quarter more, and a little.
inline std::int64_t capacity_for(std::int64_t rows);

/// It keeps its first error, and ignores the layers after that; build_network then returns the error.
///
/// A BatchNorm, a sum or an activation runs in the epilogue of the convolution before it, whether it is a field of that
/// layer or a call of its own, unless something else reads the value in between. Layers that reach no output never run.
class network_builder {
 public:
  network_builder() = default;
  /// A builder that has failed already.
  explicit network_builder(const status& failure) : status_(failure) {}

  /// Features on voxels of their own, which may repeat a coordinate, as under repeat_rule::shared. A network may have
  /// several inputs. They keep the order of the calls that make them, and their grids have the same number of axes.
  network_tensor input(const input_layer& layer);

  /// One more input, on voxels that the network has. Unless those are the caller's, it must be built as `exact`.
  network_tensor input_on(network_level level, integer channels);

  /// Voxels that the caller gives, without features. It ignores `channels`.
  network_level voxels(const input_layer& layer);

  /// The voxels that a window makes of others, for an input of part of a model.
  network_level voxels(network_level from, const level_layer& layer);

  [[nodiscard]] network_level level_of(network_tensor x) const;

  /// The first layer: points, with `layer.channels` floats each.
  network_tensor voxelize(const input_layer& layer, const point_grid& points);

  /// Layers with the same input voxels and the same window share their map and their output voxels.
  ///
  /// By default, a window with a stride has room for twice the network's input, or for as many voxels as it reads if
  /// that is more. A transposed window, or one without a stride, has room for all that it could make.
  network_tensor conv(network_tensor x, const conv_layer& layer);

  /// Back onto the voxels that x's were made from, with the window that made them. It ignores `kernel` and `dilation`.
  network_tensor inverse_conv(network_tensor x, const conv_layer& layer);

  /// NAME.weight is [out_channels, in_channels], in every weight_layout. It ignores `kernel` and `dilation`.
  network_tensor linear(network_tensor x, const conv_layer& layer);

  network_tensor pool(network_tensor x, const pool_layer& layer);

  /// From the tensors NAME.weight, NAME.bias, NAME.running_mean and NAME.running_var.
  network_tensor batch_norm(network_tensor x, const std::string& name, double eps = 1e-5);

  /// LayerNorm or RMSNorm. An activation after it runs in its kernel.
  network_tensor layer_norm(network_tensor x, const norm_layer& layer);

  /// x * NAME.weight + NAME.bias, channel by channel.
  network_tensor affine(network_tensor x, const std::string& name);

  network_tensor add(network_tensor x, network_tensor y);

  network_tensor activate(network_tensor x, activation function, double leaky_slope = 0.01);

  /// Joins the channels of tensors on the same voxels. Where it can, each is written into its columns with no copy.
  network_tensor concat(const std::vector<network_tensor>& parts);

  /// Element by element, of tensors with the same voxels and channels.
  network_tensor product(network_tensor x, network_tensor y);

  network_tensor sigmoid(network_tensor x);

  network_tensor tanh(network_tensor x);

  /// The `count` channels from `first` on.
  network_tensor slice_channels(network_tensor x, integer first, integer count);

  /// Cuts the channels into `out_channels` equal runs, and sums each.
  network_tensor sum_channels(network_tensor x, integer out_channels);

  /// Each channel fills a run of the `out_channels`. A gate of one channel is widened so for a `product`.
  network_tensor repeat_channels(network_tensor x, integer out_channels);

  /// The rows of tensors with the same channels, one after another, on voxels that may repeat a coordinate. The grid is
  /// that of the first, times its scale.
  network_tensor join_rows(const std::vector<scaled_rows>& parts);

  /// Keeps some axes of each coordinate, and sums the rows that then share one. The result is sorted by coordinate.
  network_tensor merge_rows(network_tensor x, const merge_layer& layer);

  /// A row for each batch, with the maximum or the mean of its rows, or zeros if it has none. The first of equal maxima
  /// gets the gradient. Such rows have no axes, so no layer with a window can follow.
  network_tensor global_pool(network_tensor x, pooling kind);

  /// Gives each voxel of `onto` the row of its batch. `x` has a row for each batch, as global_pool makes.
  network_tensor broadcast(network_tensor x, network_level onto);

  /// A step of your own. Its result is on the voxels of its first input.
  network_tensor custom(const std::vector<network_tensor>& inputs, const custom_layer& layer);

  /// A dense tensor of the whole grid, which can only be an output. `axis_order` is that of sparse_to_dense.
  network_tensor dense(network_tensor x, dense_layout layout = dense_layout::channels_first,
                       size3 axis_order = {0, 1, 2});

  /// Outputs keep the order of these calls.
  void output(network_tensor x, const std::string& name = "output");

  /// Of the first voxels that the caller gives, and of those that are made from them.
  void resize(const network_size& size);

  /// Makes a network that begins with `voxelize` take the voxels instead.
  void skip_voxelizing() { graph_.points.reset(); }

  /// Grows the capacities and the sizes that overflowed, and returns whether any did. Build and run the network again
  /// until none do.
  bool make_room(const network_report& report);

  /// Sets every capacity to capacity_for what a pass needed. Kernels are chosen by capacity, so this is faster.
  void fit(const network_report& report);

  status result() const { return status_; }
  [[nodiscard]] bool takes_points() const { return graph_.points.has_value(); }
  [[nodiscard]] bool has_grid() const { return graph_.levels.empty() || graph_.has_grid(0); }
  [[nodiscard]] bool reads_grid() const { return graph_.reads_grid(); }
  [[nodiscard]] bool reads_batches() const { return graph_.reads_batches; }
  [[nodiscard]] int axes(network_level level = {0}) const {
    return level.index >= 0 && level.index < std::ssize(graph_.levels) ? graph_.levels[level.index].axes : 3;
  }
  [[nodiscard]] size3 grid() const { return graph_.levels.empty() ? size3{} : graph_.levels[0].grid; }
  [[nodiscard]] std::int64_t batches() const { return graph_.levels.empty() ? 1 : graph_.levels[0].batches; }
  [[nodiscard]] std::int64_t capacity() const {
    return graph_.levels.empty() ? 0 : std::int64_t{graph_.levels[0].capacity};
  }
  [[nodiscard]] std::int64_t in_channels() const { return graph_.nodes.empty() ? 0 : graph_.nodes[0].channels; }

 private:
  friend struct detail::sparse_network::builder_access;
  using node = detail::sparse_network::node;

  /// Appends `layer`, which starts with its first input's level and channels, if rules(checker&, node&) hold.
  template <class Rules>
  network_tensor append(const char* call, node layer, const std::vector<network_tensor>& inputs, Rules rules);
  int add_voxels(detail::checker& check, const input_layer& layer);
  int map_of_window(detail::checker& check, int from, level_layer layer);
  int map_onto(detail::checker& check, int from, level_layer layer, window_outputs onto);
  template <class Layer>
  void find_map(detail::checker& check, node& made, const Layer& layer, size3 output_padding);
  template <class FindMap>
  network_tensor multiply(const char* call, detail::sparse_network::layer_kind kind, network_tensor x,
                          const conv_layer& layer, FindMap find);
  void check_on_grid(detail::checker& check, int level) const;
  void check_regrouped(detail::checker& check, int level) const;
  integer* capacity_of(const level_report& level);

  detail::sparse_network::graph graph_;
  status status_;
};

}  // namespace kernels

#include <kernels/sparse_network/detail/graph/builder.hpp>
#include <kernels/sparse_network/detail/graph/regrouping.hpp>
#include <kernels/sparse_network/detail/graph/resizing.hpp>

#include <kernels/detail/restore_macros.hpp>
