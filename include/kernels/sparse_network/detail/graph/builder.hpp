// The bodies of network_builder: it checks each layer, and finds the map that it shares.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <kernels/neighbor_map/detail/strided/validate.hpp>
#include <kernels/neighbor_map/detail/voxels/validate.hpp>
#include <kernels/sparse_conv/detail/dense/validate.hpp>
#include <kernels/sparse_conv/quantized_args.hpp>
#include <kernels/sparse_network/builder.hpp>

namespace kernels {
namespace detail::sparse_network {

struct builder_access {
  static const graph& graph_of(const network_builder& builder) { return builder.graph_; }
  static graph& graph_of(network_builder& builder) { return builder.graph_; }
};

inline int axes_in(const size3& sizes) { return is_set(sizes.z) ? 3 : is_set(sizes.y) ? 2 : 1; }

inline void check_capacity(checker& check, const char* name, integer capacity) {
  if (is_set(capacity)) check.size(name, capacity, 1, max_sparse_rows);
}

inline void check_on_voxels(checker& check, const level& own) {
  check.require(own.axes > 0, "inputs", "must be on voxels, and not on the rows of global pooling");
}

inline void check_input_grid(checker& check, std::int64_t batches, size3 grid) {
  check.size("batches", batches, 1);
  neighbor_map::check_axes(check, "grid", grid, 1);
  neighbor_map::check_grid(check, "grid", batches, grid);
}

inline void check_taps(checker& check, const char* name, size3 kernel) {
  check.require(neighbor_map::check_kernel(check, name, kernel) <= max_network_taps, name,
                "must have at most 32768 taps");
}

/// Of a window from that level. It gets a single tap on the axes that the level lacks.
inline void check_window_on(checker& check, const level& from, conv_window& window) {
  check_on_voxels(check, from);
  for (size3* sizes : {&window.kernel, &window.stride, &window.dilation}) *sizes = from.on_axes(*sizes, 1);
  window.padding = from.on_axes(window.padding, 0);
  check_taps(check, "window.kernel", window.kernel);
  neighbor_map::check_window(check, window);
}

inline void check_precision(checker& check, const graph& net, const node& layer) {
  check.enumerator("precision", layer.precision, precision::fp8);
  check.require(layer.groups == 1, "precision", "must be full in a layer with groups");
  check.require(net.code_type() == tensor_type::other || net.code_type() == code_type_of(layer.precision), "precision",
                "must be that of the network's other layers in 8 bits");
  const std::int64_t products =
      neighbor_map::tap_count(net.maps[layer.map].window.kernel) * net.nodes[layer.inputs[0]].channels;
  check.require(layer.precision != precision::int8 || products <= max_int8_products, "precision",
                "can be int8 only if taps x in_channels is below 2^17");
}

inline node rowwise_node(row_function function) { return {.kind = layer_kind::rowwise, .rowwise = function}; }

}  // namespace detail::sparse_network

template <class Rules>
network_tensor network_builder::append(const char* call, node layer, const std::vector<network_tensor>& inputs,
                                       Rules rules) {
  using namespace detail::sparse_network;
  if (!status_.ok()) return {};
  const auto index = static_cast<int>(graph_.nodes.size());
  const std::string label =
      std::string(call) + " " + (layer.name.empty() ? std::to_string(index) : in_quotes(layer.name));
  detail::checker check(label.c_str());
  check.require(index < max_network_layers, "layers", "must number at most 4096");
  check.require(!inputs.empty() || layer.kind == layer_kind::input, "inputs", "must not be empty");
  for (const network_tensor x : inputs) {
    check.require(x.index >= 0 && x.index < index, "inputs", "must be results of earlier layers");
    if (!check.ok()) break;
    const layer_kind kind = graph_.nodes[x.index].kind;
    check.require(kind != layer_kind::output, "inputs", "must be results of earlier layers, and not outputs");
    check.require(kind != layer_kind::dense || layer.kind == layer_kind::output, "inputs", "must not be dense");
    layer.inputs.push_back(x.index);
  }
  if (check.ok() && !inputs.empty()) {
    layer.level = graph_.nodes[layer.inputs[0]].level;
    layer.channels = graph_.nodes[layer.inputs[0]].channels;
  }
  if (check.ok()) rules(check, layer);
  status_ = check.result();
  if (!status_.ok()) return {};
  graph_.nodes.push_back(std::move(layer));
  return {index};
}

inline void network_builder::check_on_grid(detail::checker& check, int level) const {
  check.require(graph_.has_grid(level), "inputs", "must be on voxels that have a grid");
}

inline int network_builder::add_voxels(detail::checker& check, const input_layer& layer) {
  using namespace detail::sparse_network;
  const bool has_grid = !is_set(layer.axes);
  if (!has_grid) check.size("axes", layer.axes, 1, 3);
  const int axes = has_grid || !check.ok() ? axes_in(layer.grid) : static_cast<int>(layer.axes);
  level made = {.name = "input",
                .capacity = layer.capacity,
                .axes = axes,
                .batches = has_grid ? layer.batches : integer(),
                .fixed_grid = layer.fixed_grid,
                .fixed_batches = layer.fixed_batches};
  if (has_grid) made.grid = made.on_axes(layer.grid, 1);
  check.require(std::ssize(graph_.levels) < max_network_layers, "levels", "must number at most 4096");
  check.size("capacity", layer.capacity, 1, max_sparse_rows);
  check.require(graph_.levels.empty() || axes == graph_.levels[0].axes, "grid", "must have as many axes as the first");
  if (has_grid) check_input_grid(check, layer.batches, made.grid);
  const bool reads_grid = !same(layer.grid_margin, {});
  const bool has_sizes = !same(layer.grid, {}) || layer.batches != 1 || layer.fixed_grid || layer.fixed_batches;
  check.require(has_grid || !(has_sizes || reads_grid || layer.reads_batches || layer.sorted_batches), "axes",
                "excludes every field of a grid or of batches");
  if (reads_grid || layer.reads_batches || layer.sorted_batches) {
    check.require(graph_.levels.empty(), reads_grid ? "grid_margin" : "reads_batches", "is only for the first voxels");
    check.require(!reads_grid || !layer.fixed_grid, "grid_margin", "excludes fixed_grid");
    check.require(!layer.reads_batches || !layer.fixed_batches, "reads_batches", "excludes fixed_batches");
    graph_.grid_margin = reads_grid ? made.on_axes(layer.grid_margin, 1) : size3{};
    graph_.reads_batches = layer.reads_batches;
    graph_.sorted_batches = layer.sorted_batches;
    if (reads_grid) detail::neighbor_map::check_axes(check, "grid_margin", graph_.grid_margin, 1);
  }
  graph_.levels.push_back(std::move(made));
  return static_cast<int>(graph_.levels.size()) - 1;
}

inline network_tensor network_builder::input(const input_layer& layer) {
  return append("input", {detail::sparse_network::layer_kind::input}, {}, [&](detail::checker& check, node& made) {
    check.size("channels", layer.channels, 1, max_network_channels);
    made.channels = layer.channels;
    made.level = add_voxels(check, layer);
  });
}

inline network_tensor network_builder::input_on(network_level level, integer channels) {
  return append("input", {detail::sparse_network::layer_kind::input}, {}, [&](detail::checker& check, node& made) {
    check.size("channels", channels, 1, max_network_channels);
    check.require(level.index >= 0 && level.index < std::ssize(graph_.levels), "level",
                  "must be one of this network's");
    made.channels = channels;
    made.level = level.index;
  });
}

inline network_level network_builder::voxels(const input_layer& layer) {
  if (!status_.ok()) return {};
  detail::checker check("voxels");
  const int index = add_voxels(check, layer);
  status_ = check.result();
  return {index};
}

inline network_level network_builder::voxels(network_level from, const level_layer& layer) {
  if (!status_.ok()) return {};
  detail::checker check("voxels");
  check.require(from.index >= 0 && from.index < std::ssize(graph_.levels), "from", "must be one of this network's");
  check.require(std::ssize(graph_.levels) < max_network_layers, "levels", "must number at most 4096");
  const int map = map_of_window(check, from.index, layer);
  status_ = check.result();
  return status_.ok() ? network_level{graph_.maps[map].out} : network_level{};
}

inline network_level network_builder::level_of(network_tensor x) const {
  return x.index >= 0 && x.index < std::ssize(graph_.nodes) ? network_level{graph_.nodes[x.index].level}
                                                            : network_level{};
}

inline network_tensor network_builder::voxelize(const input_layer& layer, const point_grid& points) {
  using namespace detail::sparse_network;
  const network_tensor voxels = input(layer);
  if (!status_.ok()) return {};
  detail::checker check("voxelize");
  check.require(voxels.index == 0 && graph_.levels.size() == 1, "points", "must be the first layer");
  check.require(has_grid(), "grid", "is required");
  check_capacity(check, "capacity", points.capacity);
  detail::neighbor_map::check_axes(check, "position", points.position, 0, layer.channels - 1);
  detail::neighbor_map::check_cells(check, points.origin, points.cell_size);
  graph_.points = points;
  for (const auto axis : size_axes) {
    integer& cells = graph_.points->cells.*axis;
    if (is_set(cells)) check.size("cells", cells, 1, reads_grid() ? INT32_MAX : std::int64_t{grid().*axis});
    if (!is_set(cells) && reads_grid()) cells = grid().*axis;  // which make_room may change
  }
  status_ = check.result();
  if (!is_set(points.capacity)) graph_.points->capacity = layer.capacity;
  return voxels;
}

inline int network_builder::map_of_window(detail::checker& check, int from, level_layer layer) {
  using namespace detail::sparse_network;
  if (!check.ok()) return none;
  const level& parent = graph_.levels[from];
  check_window_on(check, parent, layer.window);
  layer.output_padding = parent.on_axes(layer.output_padding, 0);
  check.require(graph_.has_grid(from) || same(layer.output_padding, {0, 0, 0}), "output_padding", "needs a grid");
  detail::neighbor_map::check_axes(check, "output_padding", layer.output_padding, -INT32_MAX);
  check_capacity(check, "capacity", layer.capacity);
  if (!check.ok()) return none;
  const int made = graph_.shared_level(
      {layer.name, layer.capacity, from, layer.window, layer.output_padding, none, level_kind::window, parent.axes});
  return graph_.levels[made].map;
}

inline int network_builder::map_onto(detail::checker& check, int from, level_layer layer, window_outputs onto) {
  using namespace detail::sparse_network;
  conv_window window = layer.window;
  check_window_on(check, graph_.levels[from], window);
  check.require(same(layer.output_padding, {0, 0, 0}), "output_padding",
                "is only for the outputs that a window reaches");
  int out = from;
  if (onto == window_outputs::parent) {
    check.require(graph_.levels[from].kind == level_kind::window, "inputs", "must be on voxels that a window made");
    out = graph_.levels[from].parent;
  } else if (onto == window_outputs::coarser) {
    check.require(!graph_.has_grid(from) && !window.transposed, "onto",
                  "can be coarser only without a grid, and for a window that is not transposed");
    layer.window = conv_window{.kernel = window.stride, .stride = window.stride};
    const int downwards = map_of_window(check, from, layer);
    if (!check.ok() || same(window, layer.window)) return downwards;
    out = graph_.maps[downwards].out;
  }
  return check.ok() ? graph_.shared_map({map_kind::onto, from, out, window}) : none;
}

template <class Layer>
void network_builder::find_map(detail::checker& check, node& made, const Layer& layer, size3 output_padding) {
  using namespace detail::sparse_network;
  check.enumerator("onto", layer.onto, window_outputs::parent);
  if (is_set(layer.window.kernel.x)) {
    const level_layer outputs = {
        .name = layer.name, .window = layer.window, .output_padding = output_padding, .capacity = layer.capacity};
    made.map = layer.onto == window_outputs::reached ? map_of_window(check, made.level, outputs)
                                                     : map_onto(check, made.level, outputs, layer.onto);
    if (check.ok()) made.level = graph_.maps[made.map].out;
    return;
  }
  check.require(same(layer.window, {}) && layer.onto == window_outputs::reached, "window.kernel", "is required");
  const level& own = graph_.levels[made.level];
  const size3 kernel = own.on_axes(layer.kernel, 1), dilation = own.on_axes(layer.dilation, 1);
  check_taps(check, "kernel", kernel);
  check.require(kernel.x % 2 != 0 && kernel.y % 2 != 0 && kernel.z % 2 != 0, "kernel", "must be odd on every axis");
  detail::neighbor_map::check_axes(check, "dilation", dilation, 1);
  if (!check.ok()) return;
  const bool is_identity = made.kind == layer_kind::conv && same(kernel, {1, 1, 1});
  made.map = is_identity
                 ? graph_.shared_map({map_kind::identity, made.level, made.level})
                 : graph_.shared_map(
                       {map_kind::submanifold, made.level, made.level, {.kernel = kernel, .dilation = dilation}});
}

template <class FindMap>
network_tensor network_builder::multiply(const char* call, detail::sparse_network::layer_kind kind, network_tensor x,
                                         const conv_layer& layer, FindMap find) {
  x = append(call, {.kind = kind, .name = layer.name, .bias = layer.bias}, {x},
             [&](detail::checker& check, node& made) {
               check.require(!layer.name.empty(), "name", "is required");
               check.size("out_channels", layer.out_channels, 1, max_network_channels);
               check.size("groups", layer.groups, 1);
               if (check.ok()) {
                 check.require(made.channels % layer.groups == 0 && layer.out_channels % layer.groups == 0, "groups",
                               "must divide the channels of the input and of the output");
               }
               made.channels = layer.out_channels;
               made.groups = layer.groups;
               made.precision = layer.precision;
               find(check, made);
               if (check.ok() && layer.precision != precision::full) check_precision(check, graph_, made);
             });
  if (!layer.batch_norm.empty()) x = batch_norm(x, layer.batch_norm, layer.eps);
  if (layer.residual) x = add(x, *layer.residual);
  return layer.activation == activation::none ? x : activate(x, layer.activation, layer.leaky_slope);
}

inline network_tensor network_builder::conv(network_tensor x, const conv_layer& layer) {
  return multiply("conv", detail::sparse_network::layer_kind::conv, x, layer,
                  [&](detail::checker& check, node& made) { find_map(check, made, layer, layer.output_padding); });
}

inline network_tensor network_builder::inverse_conv(network_tensor x, const conv_layer& layer) {
  using namespace detail::sparse_network;
  return multiply("inverse_conv", layer_kind::conv, x, layer, [&](detail::checker& check, node& made) {
    const level& coarse = graph_.levels[made.level];
    check.require(same(layer.window, {}), "window", "must be unset: it is the one that made the input's voxels");
    check.require(coarse.kind == level_kind::window, "inputs", "must be on voxels that a window made");
    if (!check.ok()) return;
    made.map = graph_.shared_map({map_kind::inverse, made.level, coarse.parent, {.kernel = coarse.window.kernel}});
    made.level = coarse.parent;
  });
}

inline network_tensor network_builder::linear(network_tensor x, const conv_layer& layer) {
  using namespace detail::sparse_network;
  return multiply("linear", layer_kind::linear, x, layer, [&](detail::checker& check, node& made) {
    check.require(same(layer.window, {}), "window", "must be unset");
    made.map = graph_.shared_map({map_kind::identity, made.level, made.level});
  });
}

inline network_tensor network_builder::pool(network_tensor x, const pool_layer& layer) {
  using namespace detail::sparse_network;
  return append("pool", {.kind = layer_kind::pool, .name = layer.name, .pool = layer.kind}, {x},
                [&](detail::checker& check, node& made) {
                  check.enumerator("kind", layer.kind, pooling::average);
                  check.require(layer.onto <= window_outputs::coarser, "onto", "must be reached or coarser");
                  find_map(check, made, layer, {0, 0, 0});
                });
}

inline network_tensor network_builder::batch_norm(network_tensor x, const std::string& name, double eps) {
  using namespace detail::sparse_network;
  return append("batch_norm", {.kind = layer_kind::batch_norm, .name = name, .number = eps}, {x},
                [&](detail::checker& check, node&) {
                  check.require(!name.empty(), "name", "is required");
                  check.not_negative("eps", eps);
                });
}

inline network_tensor network_builder::layer_norm(network_tensor x, const norm_layer& layer) {
  using namespace detail::sparse_network;
  return append(
      "layer_norm",
      {.kind = layer_kind::layer_norm, .name = layer.name, .bias = layer.bias, .number = layer.eps, .norm = layer.kind},
      {x}, [&](detail::checker& check, node&) {
        check.enumerator("kind", layer.kind, layer_norm_kind::rms);
        check.require(!layer.name.empty() || layer.bias != true, "bias", "needs a name");
        check.not_negative("eps", layer.eps);
      });
}

inline network_tensor network_builder::affine(network_tensor x, const std::string& name) {
  return append("affine", {detail::sparse_network::layer_kind::affine, name}, {x},
                [&](detail::checker& check, node&) { check.require(!name.empty(), "name", "is required"); });
}

inline network_tensor network_builder::add(network_tensor x, network_tensor y) {
  return append("add", {detail::sparse_network::layer_kind::add}, {x, y}, [&](detail::checker& check, node& made) {
    check.require(graph_.nodes[y.index].level == made.level, "residual", "must be on the same voxels");
    check.require(graph_.nodes[y.index].channels == made.channels, "residual", "must have as many channels");
  });
}

inline network_tensor network_builder::activate(network_tensor x, activation function, double leaky_slope) {
  using namespace detail::sparse_network;
  return append("activate", {.kind = layer_kind::activate, .number = leaky_slope, .function = function}, {x},
                [&](detail::checker& check, node&) {
                  check.enumerator("activation", function, activation::gelu);
                  check.finite("leaky_slope", leaky_slope);
                });
}

inline network_tensor network_builder::concat(const std::vector<network_tensor>& parts) {
  return append("concat", {detail::sparse_network::layer_kind::concat}, parts, [&](detail::checker& check, node& made) {
    check.require(std::ssize(parts) <= max_joined_tensors, "inputs", "must number at most 64");
    made.channels = 0;
    for (const int part : made.inputs) {
      check.require(graph_.nodes[part].level == made.level, "inputs", "must be on the same voxels");
      made.channels += graph_.nodes[part].channels;
    }
    check.size("channels", made.channels, 1, max_network_channels);
  });
}

inline network_tensor network_builder::product(network_tensor x, network_tensor y) {
  using namespace detail::sparse_network;
  return append("product", rowwise_node(row_function::product), {x, y}, [&](detail::checker& check, node& made) {
    const node& other = graph_.nodes[y.index];
    check.require(other.level == made.level && other.channels == made.channels, "inputs",
                  "must have the same voxels and channels");
  });
}

inline network_tensor network_builder::sigmoid(network_tensor x) {
  using namespace detail::sparse_network;
  return append("sigmoid", rowwise_node(row_function::sigmoid), {x}, [](detail::checker&, node&) {});
}

inline network_tensor network_builder::tanh(network_tensor x) {
  using namespace detail::sparse_network;
  return append("tanh", rowwise_node(row_function::tanh), {x}, [](detail::checker&, node&) {});
}

inline network_tensor network_builder::slice_channels(network_tensor x, integer first, integer count) {
  using namespace detail::sparse_network;
  return append("slice_channels", rowwise_node(row_function::shift), {x}, [&](detail::checker& check, node& made) {
    check.size("first", first, 0, made.channels - 1);
    if (check.ok()) check.size("count", count, 1, made.channels - first);
    made.offset = first;
    made.channels = count;
  });
}

inline network_tensor network_builder::sum_channels(network_tensor x, integer out_channels) {
  using namespace detail::sparse_network;
  return append("sum_channels", rowwise_node(row_function::sum), {x}, [&](detail::checker& check, node& made) {
    check.size("out_channels", out_channels, 1);
    if (check.ok()) check.require(made.channels % out_channels == 0, "out_channels", "must divide the input's");
    made.channels = out_channels;
  });
}

inline network_tensor network_builder::repeat_channels(network_tensor x, integer out_channels) {
  using namespace detail::sparse_network;
  return append("repeat_channels", rowwise_node(row_function::repeat), {x}, [&](detail::checker& check, node& made) {
    check.size("out_channels", out_channels, 1, max_network_channels);
    check.require(out_channels % made.channels == 0, "out_channels", "must be a multiple of the input's");
    made.channels = out_channels;
  });
}

inline network_tensor network_builder::custom(const std::vector<network_tensor>& inputs, const custom_layer& layer) {
  using namespace detail::sparse_network;
  return append("custom",
                {.kind = layer_kind::custom, .name = layer.name, .run = layer.run, .backward = layer.backward}, inputs,
                [&](detail::checker& check, node& made) {
                  check.size("out_channels", layer.out_channels, 1, max_network_channels);
                  check.require(layer.run != nullptr, "run", "is required");
                  made.channels = layer.out_channels;
                });
}

inline network_tensor network_builder::dense(network_tensor x, dense_layout layout, size3 axis_order) {
  using namespace detail::sparse_network;
  for (int axis = axes(level_of(x)); axis < 3; ++axis) axis_order.*size_axes[axis] = axis;
  return append("dense", {.kind = layer_kind::dense, .layout = layout, .axis_order = axis_order}, {x},
                [&](detail::checker& check, node& made) {
                  check_on_grid(check, made.level);
                  detail::sparse_conv::check_dense_order(check, layout, axis_order);
                });
}

inline void network_builder::output(network_tensor x, const std::string& name) {
  append("output", {detail::sparse_network::layer_kind::output, name}, {x}, [](detail::checker&, node&) {});
}

}  // namespace kernels
