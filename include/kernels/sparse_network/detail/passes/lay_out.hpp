// Turns a graph into a program: carves the storage, and adds a step for each operation. As with any carver, doing so
// with null storage gives its size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/buffers.hpp>
#include <kernels/sparse_network/detail/passes/map_steps.hpp>

namespace kernels::detail::sparse_network {

template <class T, class Executor>
class program_layout {
 public:
  program_layout(const Executor& executor, const graph& net, const std::vector<level_size>& sizes,
                 const build_network_args<T>& args, carver& memory, program<T>& made)
      : net_(net),
        made_(made),
        allow_tf32_(args.allow_tf32),
        fused_(net),
        features_(net, fused_, sizes, sizeof(T)),
        order_(executor, made, is_gpu<Executor> ? args.side_streams : 0),
        maps_(executor, net, sizes, memory, made, order_) {
    made.on_gpu = is_gpu<Executor>;
    made.takes_points = net.points.has_value();
    made.in_channels = net.nodes[0].channels;
    made.overflow = memory.take<std::int32_t>(1);
    place_weights(memory);
    feature_memory_ = memory.take<std::byte>(features_.bytes);
    for (int i = 0, source = 0; i < std::ssize(net.nodes); ++i) {
      if (net.nodes[i].kind == layer_kind::output) add_output(net.nodes[i]);
      if (const std::optional<operation>& launch = fused_.operations[i]) add_operation(*launch, i, source++);
    }
    const buffer all_features = {feature_memory_, static_cast<std::size_t>(features_.bytes)};
    order_.add({"overflow flag"},
               overflow_args{.levels = made.produced,
                             .count = static_cast<int>(made.levels.size()),
                             .flag = made.overflow,
                             .counts_dropped = !made.takes_points,
                             .spoiled = args.keep_what_fits ? buffer{} : all_features},
               0, {});
    for (track& each : made.tracks)
      each.workspace.data = memory.take<std::byte>(static_cast<std::int64_t>(each.workspace.bytes));
  }

 private:
  void place_weights(carver& memory) {
    made_.sources = weight_sources(net_, fused_, features_.input_channels - made_.in_channels);
    std::size_t& used = made_.weights.bytes;
    const auto take = [&](std::int64_t count, std::size_t element_bytes) {
      return std::exchange(used, used + round_up(count * element_bytes, carver::alignment));
    };
    for (const weight_source& source : made_.sources) {
      made_.places.push_back({take(source.weights(), sizeof(T)),
                              take(source.has_scale() ? source.out_channels : 0, sizeof(compute_t<T>)),
                              take(source.has_shift() ? source.out_channels : 0, sizeof(compute_t<T>))});
    }
    made_.weights.data = memory.take<std::byte>(static_cast<std::int64_t>(used));
  }

  template <class Value>
  [[nodiscard]] Value* parameter(std::size_t offset, bool exists = true) const {
    auto* base = static_cast<std::byte*>(made_.weights.data);
    return exists ? reinterpret_cast<Value*>(moved(base, static_cast<std::int64_t>(offset))) : nullptr;
  }

  template <class Value = T>
  [[nodiscard]] network_rows<Value> rows_of(int value) const {
    const feature_slice& slice = features_.slices[value];
    const feature_buffer& buffer = features_.buffers[slice.buffer];
    const placed_level& sites = maps_.level_at(net_.nodes[value].level);
    return {.features = moved(reinterpret_cast<T*>(moved(feature_memory_, buffer.offset)), slice.column),
            .capacity = sites.voxels.rows,
            .channels = value == 0 ? features_.input_channels : net_.nodes[value].channels,
            .stride = buffer.channels,
            .coords = sites.coords,
            .count = sites.voxels.count,
            .batches = net_.batches,
            .grid = sites.voxels.grid};
  }

  /// Features are all computed on the main track, so only maps and plans need to be waited for.
  template <class Call>
  void add(const std::string& name, int result, const Call& call, int after = none) {
    order_.add({name, maps_.level_at(net_.nodes[result].level).report}, call, 0, {after});
    order_.open_side_tracks();
  }

  template <class Call>
  void set_epilogue(Call& call, const operation& launch, int source) const {
    call.scale = parameter<compute_t<T>>(made_.places[source].scale, made_.sources[source].has_scale());
    call.shift = parameter<compute_t<T>>(made_.places[source].shift, made_.sources[source].has_shift());
    if (launch.residual != none) {
      call.residual = rows_of(launch.residual).features;
      call.residual_stride = rows_of(launch.residual).stride;
    }
    set_activation(call, launch);
  }

  template <class Call>
  void set_activation(Call& call, const operation& launch) const {
    if (launch.activate != none) {
      call.activation = net_.nodes[launch.activate].function;
      call.leaky_slope = net_.nodes[launch.activate].number;
    }
  }

  static epilogue_args<T> copying(const network_rows<T>& in, T* output, std::int64_t output_stride) {
    return {{in.capacity, in.count}, in.channels, in.features, output, in.stride, output_stride};
  }

  void add_operation(const operation& launch, int result, int source) {
    if (launch.head == none) {
      epilogue_args<T> call = copying(rows_of(launch.inputs[0]), rows_of(result).features, rows_of(result).stride);
      set_epilogue(call, launch, source);
      return add(launch.affines.empty() ? "epilogue" : net_.nodes[launch.affines[0]].name, result, call);
    }
    switch (net_.nodes[launch.head].kind) {
      case layer_kind::input:
        add_input();
        made_.input_steps = std::ssize(made_.steps);
        return;
      case layer_kind::pool: return add_pooling(result);
      case layer_kind::layer_norm: return add_layer_norm(launch, result, source);
      case layer_kind::concat: return add_copies(result);
      case layer_kind::dense: return add_dense(result);
      case layer_kind::custom: return add_custom(result);
      default: return add_convolution(launch, result, source);
    }
  }

  void add_input() {
    produced_rows* points = net_.points ? maps_.report("points", none, net_.points->capacity) : nullptr;
    placed_level& sites = maps_.place_level(0);
    const network_rows<T> out = rows_of(0);
    if (!net_.points) {
      sites.step = order_.add({"input"},
                              admit_args<T>{.capacity = out.capacity,
                                            .channels = made_.in_channels,
                                            .out_channels = out.channels,
                                            .out_coords = sites.coords,
                                            .out_features = out.features,
                                            .out_stride = out.stride,
                                            .produced = sites.produced},
                              0, {});
      return add_grid_check(sites);
    }
    const point_grid& grid = *net_.points;
    size3 cells = out.grid;
    for (const auto axis : size_axes) {
      if (is_set(grid.cells.*axis) && grid.cells.*axis < cells.*axis) cells.*axis = grid.cells.*axis;
    }
    order_.add({"input"}, admit_args<T>{.capacity = grid.capacity, .produced = points}, 0, {});
    sites.step = order_.add({"voxelize", sites.report},
                            voxelize_args<T>{.rows = grid.capacity,
                                             .channels = out.channels,
                                             .position = grid.position,
                                             .batches = out.batches,
                                             .origin = grid.origin,
                                             .cell_size = grid.cell_size,
                                             .grid = cells,
                                             .out_capacity = out.capacity,
                                             .out_coords = sites.coords,
                                             .features = out.features,
                                             .produced = sites.produced,
                                             .row_count = points == nullptr ? nullptr : &points->count,
                                             .features_stride = out.stride},
                            0, {});
  }

  /// A window counts the voxels outside the grid itself, and makes none. So only `dense` on the input's needs this.
  void add_grid_check(const placed_level& sites) {
    const auto is_dense_of_input = [&](const std::optional<operation>& launch) {
      return launch && launch->head != none && net_.nodes[launch->head].kind == layer_kind::dense &&
             net_.nodes[launch->head].level == 0;
    };
    if (std::ranges::none_of(fused_.operations, is_dense_of_input)) return;
    order_.add({"grid check"},
               check_coordinates_args{.rows = sites.voxels.rows,
                                      .coords = sites.coords,
                                      .batches = net_.batches,
                                      .grid = sites.voxels.grid,
                                      .faults = sites.produced == nullptr ? nullptr : &sites.produced->dropped,
                                      .row_count = sites.voxels.count},
               0, {});
  }

  void add_convolution(const operation& launch, int result, int source) {
    const node& layer = net_.nodes[launch.head];
    const map_reader reader = {.by_rows =
                                   is_depthwise(layer.groups, net_.nodes[layer.inputs[0]].channels, layer.channels)};
    const placed_map& map = maps_.map_for(layer.map, reader, layer.name);
    const bool needs_plan = map.links.needs(reader).plan;
    const network_rows<T> in = rows_of(layer.inputs[0]), out = rows_of(result);
    T* weight = parameter<T>(made_.places[source].weight);
    sparse_conv_forward_args<T> call = {.in_rows = in.capacity,
                                        .out_rows = out.capacity,
                                        .in_channels = in.channels,
                                        .out_channels = out.channels,
                                        .taps = map.links.taps,
                                        .input = in.features,
                                        .weight = weight,
                                        .neighbors = map.links.neighbors,
                                        .output = out.features,
                                        .plan = needs_plan ? map.plan : nullptr,
                                        .allow_tf32 = allow_tf32_,
                                        .input_stride = in.stride,
                                        .output_stride = out.stride,
                                        .out_count = out.count,
                                        .expected_rows = usual_rows(out.capacity)};
    set_epilogue(call, launch, source);
    made_.convolutions.push_back(
        {layer.name, call, in.count, weight, const_cast<compute_t<T>*>(call.shift), layer.groups});
    if (layer.groups == 1) return add(layer.name, result, call, map.plan_step);
    add(layer.name, result, grouped_conv_forward_args<T>{.layer = call, .groups = layer.groups},
        needs_plan ? map.plan_step : map.step);
  }

  void add_layer_norm(const operation& launch, int result, int source) {
    const node& layer = net_.nodes[launch.head];
    const network_rows<T> in = rows_of(layer.inputs[0]), out = rows_of(result);
    layer_norm_forward_args<T, compute_t<T>> call = {
        .rows = in.capacity,
        .channels = in.channels,
        .input = in.features,
        .gamma = parameter<compute_t<T>>(made_.places[source].scale, !layer.name.empty()),
        .beta = parameter<compute_t<T>>(made_.places[source].shift, !layer.name.empty()),
        .output = out.features,
        .kind = layer.norm,
        .eps = layer.number,
        .input_stride = in.stride,
        .output_stride = out.stride,
        .row_count = in.count};
    set_activation(call, launch);
    add(layer.name.empty() ? "layer_norm" : layer.name, result, call);
  }

  void add_pooling(int result) {
    const node& layer = net_.nodes[result];
    const std::string name = layer.name.empty() ? "pool" : layer.name;
    const placed_map& map = maps_.map_for(layer.map, {.by_rows = true}, name);
    const network_rows<T> in = rows_of(layer.inputs[0]), out = rows_of(result);
    add(name, result,
        sparse_pool_forward_args<T>{.in_rows = in.capacity,
                                    .out_rows = out.capacity,
                                    .channels = in.channels,
                                    .taps = map.links.taps,
                                    .kind = layer.pool,
                                    .input = in.features,
                                    .neighbors = map.links.neighbors,
                                    .output = out.features,
                                    .input_stride = in.stride,
                                    .output_stride = out.stride,
                                    .in_count = in.count,
                                    .out_count = out.count},
        map.step);
  }

  /// Of the parts of a concatenation that were not written in place.
  void add_copies(int result) {
    const network_rows<T> out = rows_of(result);
    const feature_slice whole = features_.slices[result];
    std::int64_t column = 0;
    for (const int part : net_.nodes[result].inputs) {
      if (features_.slices[part] != feature_slice{whole.buffer, whole.column + column})
        add("copy for concat", result, copying(rows_of(part), moved(out.features, column), out.stride));
      column += net_.nodes[part].channels;
    }
  }

  void add_dense(int result) {
    const network_rows<T> in = rows_of(net_.nodes[result].inputs[0]);
    add("dense", result,
        sparse_to_dense_args<T>{.rows = in.capacity,
                                .channels = in.channels,
                                .batches = in.batches,
                                .grid = in.grid,
                                .coords = in.coords,
                                .features = in.features,
                                .dense = rows_of(result).features,
                                .layout = net_.nodes[result].layout,
                                .features_stride = in.stride,
                                .row_count = in.count});
  }

  void add_custom(int result) {
    const node& layer = net_.nodes[result];
    custom_step call = {layer.run, {}, rows_of<void>(result)};
    for (const int input : layer.inputs) call.inputs.push_back(rows_of<const void>(input));
    add(layer.name, result, call);
  }

  void add_output(const node& layer) {
    const node& value = net_.nodes[layer.inputs[0]];
    network_output<T> output = {.name = layer.name,
                                .rows = rows_of<const T>(layer.inputs[0]),
                                .layout = value.layout,
                                .level = maps_.level_at(value.level).report};
    if (value.kind == layer_kind::dense) std::swap(output.dense, output.rows.features);
    made_.outputs.push_back(output);
  }

  const graph& net_;
  program<T>& made_;
  bool allow_tf32_;
  fused_graph fused_;
  feature_layout features_;
  step_order<T, Executor> order_;
  map_steps<T, Executor> maps_;
  std::byte* feature_memory_ = nullptr;
};

}  // namespace kernels::detail::sparse_network
