// Lays out a forward pass: its inputs, a step for each operation, and its last steps.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/map_steps.hpp>
#include <kernels/sparse_network/detail/passes/parameter_steps.hpp>
#include <kernels/sparse_network/detail/passes/quantized_calls.hpp>

namespace kernels::detail::sparse_network {

template <class T>
class forward_steps {
 public:
  /// Fills arrays.pass.forward, which is empty.
  forward_steps(pass_arrays<T>& arrays, const call_sizes<T>& sizes)
      : arrays_(arrays),
        plan_(arrays.plan),
        net_(arrays.net),
        made_(arrays.pass.forward),
        bound_(arrays.pass.bound.get()),
        sizes_(sizes),
        order_(made_.list, arrays.memory, sizes.forward, plan_),
        maps_(arrays, order_, sizes),
        parameters_(arrays, order_),
        needed_(net_.nodes.size()),
        sum_parts_(net_.nodes.size()) {}

  void add_all() {
    made_.list.steps.reserve(2 * plan_.operations.size() + 8);
    add_inputs();
    made_.input_steps = std::ssize(made_.list.steps);
    if (plan_.has_codes()) {
      order_.add({"clearing the flag of codes"},
                 epilogue_args<T>{{1}, vector_elements<T>, nullptr, reinterpret_cast<T*>(arrays_.not_finite())});
    }
    if (bound_ != nullptr) {
      needed_ = bound_->needed_gradients(plan_, [&](int) { return bound_->input_gradients; });
      parameter_step_ = parameters_.add_copies(*bound_, needed_, plan_.side_tracks, order_.latest_on(0));
    }
    for (const planned_operation& launch : plan_.operations) {
      arrays_.memory.now = launch.index + 1;
      add_operation(launch);
      add_rounding(launch);
      prepare_backward(launch);
    }
    arrays_.memory.now = plan_.closing_time();
    order_.open_side_tracks();
    for (int i = 0; i < std::ssize(net_.levels); ++i) {
      if (plan_.used_levels[i]) maps_.need_level(i);
    }
    add_outputs();
    if (plan_.training) parameters_.add_running_statistics(*bound_, plan_.exact ? nullptr : made_.overflow);
  }

 private:
  using sum_type = compute_t<T>;

  void add_inputs() {
    if (net_.points) add_points();
    for (int i = 0; i < std::ssize(plan_.inputs); ++i) add_input(i, net_.nodes[plan_.inputs[i]].level);
    for (const int root : plan_.roots) {
      placed_level& own = made_.levels[root];
      if (plan_.exact) continue;
      if (own.step == none) add_input(none, root);
      if (plan_.checked_levels[root])
        order_.add(arrays_.label("grid check", "", root), grid_check(own.voxels, own.produced));
    }
    if (made_.extents != nullptr)
      order_.add(arrays_.label("sizes", "", 0), extent_call(net_, made_.levels[0].voxels, made_.extents));
    // So every side track begins after the work that was on the executor's stream before this pass.
    for (placed_level& own : made_.levels) {
      if (own.is_made) own.step = order_.latest_on(0);
    }
  }

  void add_points() {
    const placed_level& own = made_.levels[0];
    const network_rows<T> out = arrays_.features(0);
    voxelize_args<T> call = voxelize_call<T>(net_, own.voxels);
    call.rows = arrays_.pass.points.rows.capacity;
    call.out_coords = own.coords;
    call.features = out.features;
    call.features_stride = out.stride;
    call.produced = own.produced;
    if (!plan_.exact) {
      order_.add({"input"}, input_step<T>{{.capacity = call.rows, .produced = made_.produced}});
      call.row_count = &made_.produced->count;
    }
    order_.add(arrays_.label("voxelize", "", 0), call);
  }

  /// At a capacity, the first input on a level also copies its coordinates.
  void add_input(int input, int level) {
    placed_level& own = made_.levels[level];
    input_step<T> step = {{.given = {own.voxels.rows}, .capacity = own.voxels.rows}, input};
    if (input != none) {
      const network_rows<T> out = arrays_.features(plan_.inputs[input]);
      step.call.channels = net_.nodes[plan_.inputs[input]].channels;
      step.call.out_channels = out.channels;
      step.call.out_features = out.features;
      step.call.out_stride = out.stride;
    }
    if (!plan_.exact) step.root = static_cast<int>(std::ranges::find(plan_.roots, level) - plan_.roots.begin());
    if (!plan_.exact && own.step == none) {
      step.call.out_coords = own.coords;
      step.call.produced = own.produced;
    }
    const int added = order_.add(arrays_.label("input", "", level), step);
    if (!plan_.exact) own.step = added;
  }

  /// Features are all computed on the main track, so only maps and parameters need to be waited for.
  template <class Args>
  void add(const planned_operation& launch, Args call, int after = none) {
    const weight_source& source = plan_.sources[launch.index];
    const bool has_parameters = source.weights() > 0 || source.has_shift();
    order_.add(arrays_.label("", arrays_.name_of(launch), net_.nodes[launch.result].level), std::move(call), 0,
               {after, has_parameters ? parameter_step_ : none});
    order_.open_side_tracks();
  }

  void add_operation(const planned_operation& launch) {
    if (launch.head == none)
      return plan_.training && !launch.affines.empty() ? add_batch_norm(launch) : add_epilogue(launch);
    switch (net_.nodes[launch.head].kind) {
      case layer_kind::input: return;
      case layer_kind::pool: return add_pooling(launch);
      case layer_kind::layer_norm: return add_layer_norm(launch);
      case layer_kind::concat: return add_copies(launch);
      case layer_kind::rowwise: return add_rowwise(launch);
      case layer_kind::join: return add_join(launch);
      case layer_kind::reduce: return add_segmented<reduce_segments_args<T>>(launch);
      case layer_kind::broadcast: return add_segmented<spread_segments_args<T>>(launch);
      case layer_kind::dense: return add_dense(launch);
      case layer_kind::custom: return add_custom(launch);
      default: return add_convolution(launch);
    }
  }

  template <class Call>
  void set_residual(Call& call, const planned_operation& launch) {
    arrays_.set_activation(call, launch);
    if (launch.residual == none) return;
    const network_rows<T> residual = arrays_.features(launch.residual);
    call.residual = residual.features;
    call.residual_stride = residual.stride;
  }

  template <class Call>
  void set_epilogue(Call& call, const planned_operation& launch) {
    const weight_source& source = plan_.sources[launch.index];
    if (source.has_scale()) call.scale = arrays_.vector(launch, vector_slot::scale);
    if (plan_.training ? bound_->operations[launch.index].bias.value != nullptr : source.has_shift())
      call.shift = arrays_.vector(launch, vector_slot::shift);
    set_residual(call, launch);
  }

  void add_epilogue(const planned_operation& launch) {
    const network_rows<T> out = arrays_.features(launch.result);
    epilogue_args<T> call = copying(arrays_.features(launch.inputs[0]), out.features, out.stride);
    set_epilogue(call, launch);
    add(launch, call);
  }

  void add_convolution(const planned_operation& launch) {
    const node& layer = net_.nodes[launch.head];
    const int ready = maps_.need(layer.map, plan_.reader_of(layer), layer.name);
    const used_map map = arrays_.read_map(layer.map, plan_.reader_of(layer));
    if (launch.is_quantized(net_)) return add(launch, quantized_call(arrays_, launch, map), ready);
    const network_rows<T> in = arrays_.features(layer.inputs[0]), out = arrays_.features(launch.result);
    T* weight = arrays_.weight(launch);
    sparse_conv_forward_args<T> call = {.in_rows = in.capacity,
                                        .out_rows = out.capacity,
                                        .in_channels = in.channels,
                                        .out_channels = out.channels,
                                        .taps = map.links.taps,
                                        .input = in.features,
                                        .weight = weight,
                                        .neighbors = map.links.neighbors,
                                        .output = out.features,
                                        .plan = map.plan,
                                        .allow_tf32 = plan_.allow_tf32,
                                        .input_stride = in.stride,
                                        .output_stride = out.stride,
                                        .out_count = out.count,
                                        .expected_rows = arrays_.expected_rows(out.capacity),
                                        .tight_workspace = layer.groups == 1};
    set_epilogue(call, launch);
    if (!plan_.training && !plan_.exact)
      made_.convolutions.push_back(
          {layer.name, call, in.count, weight, const_cast<sum_type*>(call.shift), layer.groups});
    if (layer.groups > 1)
      return add(launch, grouped_conv_forward_args<T>{.layer = call, .groups = layer.groups}, ready);
    std::int64_t& parts = sum_parts_[launch.result];
    if (is_normalised(launch)) parts = static_cast<std::int64_t>(sizes_.parts({.layer = call}));
    if (parts == 0) return add(launch, call, ready);
    add(launch, summing_conv_args<T>{.layer = call, .sums = sums_of(launch.result)}, ready);
  }

  /// Whether a later operation takes the batch's statistics of a convolution's plain result.
  [[nodiscard]] bool is_normalised(const planned_operation& launch) const {
    if (!plan_.training || launch.result != launch.head) return false;
    return std::any_of(plan_.operations.begin() + launch.index, plan_.operations.end(),
                       [&](const planned_operation& later) {
                         return !later.affines.empty() && later.inputs[0] == launch.result &&
                                bound_->operations[later.index].affines[0].of_batch;
                       });
  }

  double* sums_of(int value) {
    return arrays_.memory.template use<double>(role::sums, value,
                                               sum_parts_[value] * batch_norm_sums_length(net_.nodes[value].channels));
  }

  void add_batch_norm(const planned_operation& launch) {
    const bool of_batch = bound_->operations[launch.index].affines[0].of_batch;
    const int input = launch.inputs[0];
    const network_rows<T> in = arrays_.features(input), out = arrays_.features(launch.result);
    batch_norm_forward_args<T, sum_type> call = {
        .rows = in.capacity,
        .channels = in.channels,
        .input = in.features,
        .gamma = arrays_.vector(launch, vector_slot::scale),
        .beta = arrays_.vector(launch, vector_slot::shift),
        .output = out.features,
        .saved = arrays_.vector(launch, vector_slot::saved),
        .eps = plan_.sources[launch.index].affines[0].eps.value_or(0),
        .statistics = of_batch ? norm_statistics::batch : norm_statistics::running,
        .running_mean = arrays_.vector(launch, vector_slot::mean),
        .running_variance = arrays_.vector(launch, vector_slot::variance),
        .momentum = 1,
        .input_stride = in.stride,
        .output_stride = out.stride,
        .row_count = in.count};
    set_residual(call, launch);
    if (of_batch && sum_parts_[input] > 0) {
      call.all_sums = sums_of(input);
      call.devices = sum_parts_[input];
    }
    add(launch, call);
  }

  void add_layer_norm(const planned_operation& launch) {
    const node& layer = net_.nodes[launch.head];
    const network_rows<T> in = arrays_.features(layer.inputs[0]), out = arrays_.features(launch.result);
    layer_norm_forward_args<T, sum_type> call = {
        .rows = in.capacity,
        .channels = in.channels,
        .input = in.features,
        .gamma = layer.name.empty() ? nullptr : arrays_.vector(launch, vector_slot::scale),
        .beta = layer.name.empty() ? nullptr : arrays_.vector(launch, vector_slot::shift),
        .output = out.features,
        .kind = layer.norm,
        .eps = layer.number,
        .input_stride = in.stride,
        .output_stride = out.stride,
        .row_count = in.count};
    arrays_.set_activation(call, launch);
    add(launch, call);
  }

  void add_pooling(const planned_operation& launch) {
    const node& layer = net_.nodes[launch.head];
    const int ready = maps_.need(layer.map, plan_.reader_of(layer), arrays_.name_of(launch));
    const used_map map = arrays_.read_map(layer.map, plan_.reader_of(layer));
    const network_rows<T> in = arrays_.features(layer.inputs[0]), out = arrays_.features(launch.result);
    const bool notes_taps = layer.pool == pooling::max && needed_[layer.inputs[0]];
    add(launch,
        sparse_pool_forward_args<T>{.in_rows = in.capacity,
                                    .out_rows = out.capacity,
                                    .channels = in.channels,
                                    .taps = map.links.taps,
                                    .kind = layer.pool,
                                    .input = in.features,
                                    .neighbors = map.links.neighbors,
                                    .output = out.features,
                                    .chosen_taps = notes_taps ? arrays_.chosen_taps(launch.result) : nullptr,
                                    .input_stride = in.stride,
                                    .output_stride = out.stride,
                                    .in_count = in.count,
                                    .out_count = out.count},
        ready);
  }

  /// Of the parts of a concatenation that were not written in place.
  void add_copies(const planned_operation& launch) {
    if (!plan_.codes.is_wide[launch.result]) return;
    const network_rows<T> out = arrays_.features(launch.result);
    std::int64_t column = 0;
    for (const int part : launch.inputs) {
      if (!value_slices::is_in_place(plan_.slices.features, launch.result, part, column))
        add(launch, copying(arrays_.features(part), moved(out.features, column), out.stride));
      column += net_.nodes[part].channels;
    }
  }

  /// Of the codes that no layer writes itself.
  void add_rounding(const planned_operation& launch) {
    if (!plan_.codes.has_codes(launch.result) || launch.is_quantized(net_)) return;
    const bool has_parts = launch.is(net_, layer_kind::concat);
    std::int64_t column = 0;
    for (const int part : has_parts ? launch.inputs : std::vector{launch.result}) {
      if (!has_parts || !value_slices::is_in_place(plan_.codes.places, launch.result, part, column)) {
        order_.add(arrays_.label("codes of ", arrays_.name_of(launch), net_.nodes[launch.result].level),
                   quantize_call(arrays_, part, launch.result, column));
      }
      column += net_.nodes[part].channels;
    }
  }

  void add_rowwise(const planned_operation& launch) {
    const node& layer = net_.nodes[launch.head];
    const network_rows<T> a = arrays_.features(layer.inputs[0]);
    const network_rows<T> b = layer.inputs.size() > 1 ? arrays_.features(layer.inputs[1]) : network_rows<T>{};
    add(launch, rowwise_call(layer.rowwise, layer.offset, a, b, arrays_.features(launch.result)));
  }

  void add_join(const planned_operation& launch) {
    const int ready = maps_.need_level(net_.nodes[launch.head].level);
    const network_rows<T> out = arrays_.features(launch.result);
    for (int i = 0; i < std::ssize(launch.inputs); ++i) {
      epilogue_args<T> call = copying(arrays_.features(launch.inputs[i]), out.features, out.stride);
      call.first_output = arrays_.start_of(launch.result, i);
      add(launch, call, ready);
    }
  }

  template <class Call>
  void add_segmented(const planned_operation& launch) {
    const int input = launch.inputs[0], ready = maps_.need_segments(net_.nodes[launch.head].segmenting);
    add(launch,
        arrays_.template segmented<Call>(launch.result, arrays_.features(input), arrays_.features(launch.result),
                                         needed_[input]),
        ready);
  }

  void add_dense(const planned_operation& launch) {
    const node& layer = net_.nodes[launch.head];
    const network_rows<T> in = arrays_.features(layer.inputs[0]);
    add(launch,
        sparse_to_dense_args<T>{.rows = in.capacity,
                                .channels = in.channels,
                                .batches = in.batches,
                                .grid = in.grid,
                                .coords = in.coords,
                                .features = in.features,
                                .dense = arrays_.features(launch.result).features,
                                .layout = layer.layout,
                                .features_stride = in.stride,
                                .row_count = in.count,
                                .axis_order = layer.axis_order},
        maps_.need_level(layer.level));
  }

  void add_custom(const planned_operation& launch) {
    const node& layer = net_.nodes[launch.head];
    custom_step call = {&layer, {}, as_rows<void>(arrays_.features(launch.result))};
    for (const int input : layer.inputs) {
      maps_.need_level(net_.nodes[input].level);
      call.inputs.push_back(as_rows<const void>(arrays_.features(input)));
    }
    add(launch, std::move(call));
    for (const int input : layer.inputs) order_.wait(maps_.need_level(net_.nodes[input].level));
  }

  /// Builds what the backward pass needs of a level's maps, once the forward pass is done with them. That time does not
  /// depend on which gradients are needed, so a pass that needs fewer than was measured still fits.
  void prepare_backward(const planned_operation& last) {
    if (!plan_.training || last.map_level == none || plan_.last_on_level[last.map_level] != last.index) return;
    const std::size_t first = made_.list.steps.size();
    arrays_.memory.now = order_.deadline(plan_.closing_time());
    for (const planned_operation& launch : plan_.operations) {
      if (launch.map_level != last.map_level || !needed_[launch.inputs[0]]) continue;
      const node& layer = net_.nodes[launch.head];
      const std::string_view name = arrays_.name_of(launch);
      if (layer.map != none) maps_.need_input_gradient(layer.map, plan_.reader_of(layer, true), name);
      if (layer.kind == layer_kind::pool) maps_.need_transposed(layer.map, name);
      if (layer.kind == layer_kind::dense) maps_.need_first_rows(layer.level, name);
    }
    order_.finish_by(arrays_.memory.now, first);
  }

  void add_outputs() {
    if (plan_.exact) {
      order_.add({"last maps"}, wait_step{});
      order_.join();
    }
    std::vector<buffer> spoiled;
    for (int i = 0; i < std::ssize(plan_.outputs); ++i) {
      const node& layer = net_.nodes[plan_.outputs[i]];
      const int value = layer.inputs[0];
      network_rows<T> rows = arrays_.features(value, forever);
      const bool is_first = plan_.slices.first_output[value] == i;
      if (plan_.exact && !is_first) {
        T* own = arrays_.given_output(i);
        order_.add({"copy for ", layer.name},
                   epilogue_args<T>{
                       {arrays_.matrix_rows(value)}, rows.channels, rows.features, own, rows.stride, rows.stride});
        rows.features = own;
      }
      if (plan_.exact && plan_.has_codes())
        spoiled.push_back(
            {rows.features, static_cast<std::size_t>(arrays_.matrix_rows(value) * rows.channels) * sizeof(T)});
      if (!plan_.exact && is_first && (!plan_.keep_what_fits || plan_.has_codes()))
        spoiled.push_back(arrays_.memory.room(role::features, value, 0, {forever, forever}));
      network_output<T> output = {.name = layer.name,
                                  .rows = as_rows<const T>(rows),
                                  .layout = net_.nodes[value].layout,
                                  .level = plan_.exact ? layer.level : plan_.report_of[layer.level],
                                  .elements = arrays_.matrix_rows(value) * rows.channels,
                                  .axis_order = net_.nodes[value].axis_order,
                                  .axes = net_.levels[layer.level].axes};
      if (net_.nodes[value].kind == layer_kind::dense) std::swap(output.dense, output.rows.features);
      made_.outputs.push_back(std::move(output));
    }
    if (!plan_.exact || plan_.has_codes()) add_overflow_checks(spoiled);
  }

  void add_overflow_checks(std::span<const buffer> spoiled) {
    do {
      overflow_args call = {.levels = made_.produced,
                            .count = plan_.exact ? 0 : static_cast<int>(plan_.reports.size()),
                            .flag = plan_.exact ? nullptr : made_.overflow,
                            .first_counted = net_.points ? 2 : 0,
                            .flags_dropped = plan_.training && !plan_.keep_what_fits,
                            .extent = made_.extents,
                            .bounds = allowed_extents(net_, made_.levels[0].voxels, false),
                            .keeps_what_fits = plan_.keep_what_fits,
                            .not_finite = plan_.has_codes() ? arrays_.not_finite() : nullptr};
      const std::size_t count = std::min(spoiled.size(), std::size(call.spoiled));
      std::ranges::copy(spoiled.first(count), call.spoiled);
      spoiled = spoiled.subspan(count);
      order_.add({"overflow flag"}, call);
      order_.join();
    } while (!spoiled.empty());
  }

  pass_arrays<T>& arrays_;
  const blueprint& plan_;
  const graph& net_;
  forward_layout<T>& made_;
  const binding* bound_;
  const call_sizes<T>& sizes_;
  step_order<forward_call<T>> order_;
  map_steps<T> maps_;
  parameter_steps<T> parameters_;
  std::vector<bool> needed_;             ///< by node: its gradient
  std::vector<std::int64_t> sum_parts_;  ///< by node: of the sums that its convolution takes, if it does
  int parameter_step_ = none;
};

}  // namespace kernels::detail::sparse_network
