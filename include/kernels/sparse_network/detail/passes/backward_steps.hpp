// Lays out a backward pass: each operation in reverse, if a gradient has reached its result.
//
// The first gradient to reach a value overwrites its matrix, and later ones are added. A convolution adds in its
// epilogue. Any other call writes a spare matrix first.
//
// Only the final moves read a weight's gradient, so those run on a track of their own, beside the norms' kernels, which
// are bound by memory. What one reads lives for `side_lag` more operations; then the main track waits for it. The
// first few stay on the main track, since memory is at its peak until the pass has freed their activations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/parameter_steps.hpp>

namespace kernels::detail::sparse_network {

template <class T>
struct backward_request {
  const binding* gradients;  ///< the pass's own binding has the modes
  std::span<const T* const> d_outputs;
  std::span<T* const> d_inputs;
  bool accumulate;
};

template <class T>
class backward_steps {
 public:
  backward_steps(pass_arrays<T>& arrays, const call_sizes<T>& sizes, const backward_request<T>& request,
                 step_list<backward_call<T>>& list)
      : arrays_(arrays),
        plan_(arrays.plan),
        net_(arrays.net),
        request_(request),
        list_(list),
        order_(list, arrays.memory, sizes.backward, plan_),
        needed_(request.gradients->needed_gradients(
            plan_, [&](int i) { return arrays.pass.bound->input_gradients && d_input(i) != nullptr; })),
        written_(net_.nodes.size()),
        last_moves_(request.gradients->targets),
        has_gradient_(request.gradients->targets, request.accumulate) {}

  /// A failure if a gradient must pass through a custom step that has no backward.
  status result() const { return outcome_; }

  void add_all() {
    list_.steps.reserve(2 * plan_.operations.size() + 8);
    arrays_.memory.now = plan_.closing_time() + 1;
    order_.add({"start"}, wait_step{});
    for (auto launch = plan_.operations.rbegin(); launch != plan_.operations.rend(); ++launch) {
      arrays_.memory.now = plan_.backward_time(launch->index);
      launch_ = &*launch;
      spare_bytes_ = 0;
      if (launch->multiplies(net_)) ++convolutions_;
      add_operation();
    }
    arrays_.memory.now = plan_.last_time();
    order_.add({"weight gradients"}, wait_step{});
    order_.join();
    add_last_moves();
  }

 private:
  using sum_type = compute_t<T>;
  using rows = network_rows<T>;
  using const_rows = network_rows<const T>;

  [[nodiscard]] T* d_input(int index) const { return request_.d_inputs.empty() ? nullptr : request_.d_inputs[index]; }
  [[nodiscard]] const bound_operation& parameters() const { return request_.gradients->operations[launch_->index]; }
  [[nodiscard]] step_label label() const { return {"gradient of ", arrays_.name_of(*launch_)}; }

  /// On the main track.
  template <class Args>
  void add(Args call) {
    order_.add(label(), std::move(call));
  }

  /// Adds a call that overwrites the matrices from `target_for`, and then adds the spare ones to their gradients.
  template <class Args>
  void add_and_sum(Args call) {
    add(std::move(call));
    for (const auto& [value, spare] : spares_) contribute(value, as_rows<const T>(spare));
    spares_.clear();
  }

  /// Its `features` are null if the value needs no gradient.
  rows target_for(int value) {
    if (value == none || !needed_[value]) return {};
    if (!written_[value]) {
      written_[value] = true;
      return arrays_.gradient(value);
    }
    const std::int64_t channels = plan_.slices.channels[value];
    const std::int64_t first = spare_bytes_;
    spare_bytes_ += round_up(arrays_.matrix_rows(value) * channels * std::int64_t{sizeof(T)}, carver::alignment);
    std::byte* all = arrays_.memory.template use<std::byte>(role::spare, launch_->index, spare_bytes_);
    return spares_.emplace_back(value, arrays_.rows_at(value, reinterpret_cast<T*>(moved(all, first)), channels))
        .second;
  }

  /// `first_row` is where the value's rows begin in `part`.
  void contribute(int value, const const_rows& part, const std::int32_t* first_row = nullptr) {
    if (value == none || !needed_[value]) return;
    const rows whole = arrays_.gradient(value);
    epilogue_args<T> call = copying(part, whole.features, whole.stride);
    call.rows = counted_rows{whole.capacity, whole.count};
    call.first_input = first_row;
    if (written_[value]) {
      call.residual = whole.features;
      call.residual_stride = whole.stride;
    }
    written_[value] = true;
    add(call);
  }

  /// The caller's gradients of the outputs that name the result.
  [[nodiscard]] std::vector<const T*> given_gradients(int& names) const {
    std::vector<const T*> given;
    for (int i = plan_.slices.first_output[launch_->result]; i != none && i < std::ssize(plan_.outputs); ++i) {
      if (net_.nodes[plan_.outputs[i]].inputs[0] != launch_->result) continue;
      ++names;
      if (request_.d_outputs[i] != nullptr) given.push_back(request_.d_outputs[i]);
    }
    return given;
  }

  void add_operation() {
    const int result = launch_->result;
    const layer_kind kind = launch_->head == none ? layer_kind::add : net_.nodes[launch_->head].kind;
    int names = 0;
    const std::vector<const T*> given = given_gradients(names);
    if (kind == layer_kind::dense) return add_dense(given);

    std::optional<const_rows> d_result;
    for (const T* gradient : given) {
      const const_rows own = arrays_.rows_at(result, gradient, net_.nodes[result].channels);
      if (names == 1 && !written_[result]) {
        d_result = own;
      } else {
        contribute(result, own);
      }
    }
    if (written_[result]) d_result = as_rows<const T>(arrays_.gradient(result));
    if (kind == layer_kind::input) return add_input(d_result);
    if (!d_result || !needed_[result]) return;
    switch (kind) {
      case layer_kind::add: return launch_->affines.empty() ? add_sum(*d_result) : add_batch_norm(*d_result);
      case layer_kind::pool: return add_pooling(*d_result);
      case layer_kind::layer_norm: return add_layer_norm(*d_result);
      case layer_kind::concat: return add_parts(*d_result);
      case layer_kind::rowwise: return add_rowwise(*d_result);
      case layer_kind::join: return add_joined_parts(*d_result);
      case layer_kind::reduce: return add_segmented<spread_segments_args<T>>(*d_result);
      case layer_kind::broadcast: return add_segmented<reduce_segments_args<T>>(*d_result);
      case layer_kind::custom: return add_custom(*d_result);
      default: return add_convolution(*d_result);
    }
  }

  void add_input(const std::optional<const_rows>& d_result) {
    const int value = launch_->result;
    if (!needed_[value]) return;
    T* target = d_input(static_cast<int>(std::ranges::find(plan_.inputs, value) - plan_.inputs.begin()));
    const_rows source = d_result.value_or(arrays_.template rows_at<const T>(value, nullptr, 0));
    source.channels = net_.nodes[value].channels;
    add(copying(source, target, source.channels));
  }

  /// Returns the gradient of the activation's argument, which the residual has been given too.
  const_rows through_epilogue(const const_rows& d_result) {
    if (launch_->activate == none) {
      contribute(launch_->residual, d_result);
      return d_result;
    }
    const int residual = launch_->residual;
    const bool is_first = residual != none && !written_[residual];
    const rows d_sum = arrays_.gradient(launch_->result), d_residual = is_first ? target_for(residual) : rows{};
    sparse_conv_epilogue_backward_args<T> call = {.rows = d_sum.capacity,
                                                  .channels = d_sum.channels,
                                                  .d_output = d_result.features,
                                                  .d_sum = d_sum.features,
                                                  .d_residual = d_residual.features,
                                                  .d_output_stride = d_result.stride,
                                                  .d_sum_stride = d_sum.stride,
                                                  .d_residual_stride = d_residual.stride,
                                                  .row_count = d_sum.count};
    set_sign_source(call);
    add(call);
    if (!is_first) contribute(residual, as_rows<const T>(d_sum));
    return as_rows<const T>(d_sum);
  }

  void set_sign_source(sparse_conv_epilogue_backward_args<T>& call) {
    arrays_.set_activation(call, *launch_);
    const bool by_argument = needs_pre_activation(call.activation, call.leaky_slope);
    const rows source = arrays_.features(by_argument ? launch_->inputs[0] : launch_->result);
    (by_argument ? call.pre_activation : call.output) = source.features;
    (by_argument ? call.pre_activation_stride : call.output_stride) = source.stride;
  }

  /// Of a sum, an activation, or both.
  void add_sum(const const_rows& d_result) {
    const int input = launch_->inputs[0];
    if (launch_->residual != none) return contribute(input, through_epilogue(d_result));
    const rows d_in = target_for(input);
    sparse_conv_epilogue_backward_args<T> call = {.rows = d_in.capacity,
                                                  .channels = d_in.channels,
                                                  .d_output = d_result.features,
                                                  .d_sum = d_in.features,
                                                  .d_output_stride = d_result.stride,
                                                  .d_sum_stride = d_in.stride,
                                                  .row_count = d_in.count};
    set_sign_source(call);
    add_and_sum(call);
  }

  void add_convolution(const const_rows& d_result) {
    const node& layer = net_.nodes[launch_->head];
    const int input = layer.inputs[0];
    const const_rows d_sum = through_epilogue(d_result);
    const sparse_level& in = arrays_.voxels_of(input);
    const sparse_conv_backward_args<T, sum_type> both = {.in_rows = in.rows,
                                                         .out_rows = d_sum.capacity,
                                                         .in_channels = plan_.slices.channels[input],
                                                         .out_channels = d_sum.channels,
                                                         .taps = plan_.sources[launch_->index].taps,
                                                         .d_output = d_sum.features,
                                                         .allow_tf32 = plan_.allow_tf32,
                                                         .d_output_stride = d_sum.stride,
                                                         .in_count = in.count,
                                                         .out_count = d_sum.count,
                                                         .tight_workspace = layer.groups == 1};
    const int before = order_.latest_on(0);
    if (needed_[input]) add_input_gradient(layer, both);
    if (parameters().has_gradients()) add_weight_gradient(layer, both, before);
  }

  static backward_call<T> in_groups(const sparse_conv_backward_args<T, sum_type>& call, std::int64_t groups) {
    if (groups == 1) return call;
    const grouped_conv_backward_args<T, sum_type> grouped = {.layer = call, .groups = groups};
    return grouped;
  }

  void add_input_gradient(const node& layer, sparse_conv_backward_args<T, sum_type> call) {
    const int input = layer.inputs[0];
    const used_map map = arrays_.read_map(layer.map, plan_.reader_of(layer, true));
    const rows d_in = arrays_.gradient(input);
    map.links.route_input_gradient(call, map.transposed_plan, map.repeats);
    call.neighbors = map.links.neighbors;
    call.plan = map.plan;
    call.d_input = d_in.features;
    call.d_input_stride = d_in.stride;
    call.accumulate_input = written_[input];
    call.expected_rows = arrays_.expected_rows(d_in.capacity);
    if (reads_transposed(plan_, *launch_, needed_)) {
      call.transposed_weight = arrays_.transposed_weight(*launch_);
    } else {
      call.weight = arrays_.weight(*launch_);
    }
    written_[input] = true;
    add(in_groups(call, layer.groups));
  }

  void add_weight_gradient(const node& layer, sparse_conv_backward_args<T, sum_type> call, int after) {
    const bound_operation& own = parameters();
    const weight_source& source = plan_.sources[launch_->index];
    const bool runs_aside = plan_.side_tracks > 0 && convolutions_ > side_lag + 1;
    const lifetime when = {arrays_.memory.now, runs_aside ? order_.deadline(plan_.last_time()) : arrays_.memory.now};
    const used_map map = arrays_.read_map(layer.map, plan_.reader_of(layer), when.last);
    if (written_[launch_->result] || launch_->activate != none) arrays_.gradient(launch_->result, when.last);
    call.neighbors = map.links.neighbors;
    call.plan = map.plan;
    if (own.bias.gradient != nullptr) call.d_bias = arrays_.vector(*launch_, vector_slot::d_shift, when.last);
    const auto run = [&](backward_call<T> next) {
      if (!runs_aside) return add(std::move(next));
      order_.finish_by(when.last, order_.add_with(role::weight_workspace, 0, when, label(), std::move(next),
                                                  plan_.tracks() - 1, {after}));
    };
    finish_vectors();
    if (own.weight.gradient == nullptr) return run(in_groups(call, layer.groups));

    const rows in = arrays_.features(layer.inputs[0], when.last);
    call.input = in.features;
    call.input_stride = in.stride;
    call.expected_rows = arrays_.expected_rows(in.capacity);
    if (layer.groups == 1) call.schedule = schedule_for(layer.map, call, when);
    const bool adds = has_gradient_[own.weight.target];
    has_gradient_[own.weight.target] = true;
    if (own.stages_gradient) {
      call.d_weight =
          arrays_.memory.template use<sum_type>(role::weight_gradient, launch_->index, source.weights(), when);
      run(in_groups(call, layer.groups));
      return run(
          call_for_moves<T>(list_, {weight_move(adds ? move_kind::add : move_kind::store, own.weight.gradient,
                                                own.weight, call.d_weight, source, request_.gradients->layout)}));
    }
    if (adds && call.d_bias != nullptr) {  // `accumulate` would apply to both
      run(in_groups(call, layer.groups));
      call.d_bias = nullptr;
    }
    call.d_weight = static_cast<sum_type*>(own.weight.gradient);
    call.accumulate = adds;
    run(in_groups(call, layer.groups));
  }

  weight_grad_schedule* schedule_for(int map, const sparse_conv_backward_args<T, sum_type>& call, lifetime when) {
    const buffer storage = arrays_.memory.room(
        role::schedule, map, weight_grad_schedule::bytes(call.out_rows, call.taps, call.in_channels), when);
    return &list_.schedules.try_emplace(map, storage).first->second;
  }

  template <class Call>
  void set_norm(Call& call, const const_rows& d_result) {
    const rows in = arrays_.features(launch_->inputs[0]), d_in = target_for(launch_->inputs[0]);
    call.rows = in.capacity;
    call.channels = in.channels;
    call.row_count = in.count;
    call.input = in.features;
    call.input_stride = in.stride;
    call.d_output = d_result.features;
    call.d_output_stride = d_result.stride;
    call.d_input = d_in.features;
    call.d_input_stride = d_in.stride;
    arrays_.set_activation(call, *launch_);
    for (const bound_affine& affine : parameters().affines) {
      call.gamma = arrays_.vector(*launch_, vector_slot::scale);
      call.beta = arrays_.vector(*launch_, vector_slot::shift);
      if (affine.gamma.gradient != nullptr) call.d_gamma = arrays_.vector(*launch_, vector_slot::d_scale);
      if (affine.beta.gradient != nullptr) call.d_beta = arrays_.vector(*launch_, vector_slot::d_shift);
    }
    finish_vectors();
  }

  void add_batch_norm(const const_rows& d_result) {
    const bool of_batch = arrays_.pass.bound->operations[launch_->index].affines[0].of_batch;
    batch_norm_backward_args<T, sum_type> call = {
        .saved = arrays_.vector(*launch_, vector_slot::saved),
        .statistics = of_batch ? norm_statistics::batch : norm_statistics::running};
    set_norm(call, d_result);
    const rows d_residual = target_for(launch_->residual);
    call.d_residual = d_residual.features;
    call.d_residual_stride = d_residual.stride;
    if (launch_->residual != none && launch_->activate != none) {
      const rows residual = arrays_.features(launch_->residual);
      call.residual = residual.features;
      call.residual_stride = residual.stride;
    }
    add_and_sum(call);
  }

  void add_layer_norm(const const_rows& d_result) {
    const node& layer = net_.nodes[launch_->head];
    layer_norm_backward_args<T, sum_type> call = {.kind = layer.norm, .eps = layer.number};
    set_norm(call, d_result);
    add_and_sum(call);
  }

  void add_pooling(const const_rows& d_result) {
    const node& layer = net_.nodes[launch_->head];
    const used_map map = arrays_.read_map(layer.map, plan_.reader_of(layer, true));
    const rows d_in = target_for(layer.inputs[0]);
    arrays_.memory.keep(role::transposed, layer.map, arrays_.memory.now);
    sparse_pool_backward_args<T> call = {
        .in_rows = d_in.capacity,
        .out_rows = d_result.capacity,
        .channels = d_in.channels,
        .taps = map.links.taps,
        .kind = layer.pool,
        .d_output = d_result.features,
        .neighbors = map.links.neighbors,
        .transposed = arrays_.pass.forward.maps[layer.map].transposed,
        .chosen_taps = layer.pool == pooling::max ? arrays_.chosen_taps(launch_->result) : nullptr,
        .d_input = d_in.features,
        .d_output_stride = d_result.stride,
        .d_input_stride = d_in.stride,
        .in_count = d_in.count,
        .out_count = d_result.count};
    map.links.route_repeats(call, map.repeats);
    add_and_sum(call);
  }

  /// Of a concatenation. A part may be there twice, so those that are in place go first.
  void add_parts(const const_rows& d_result) {
    for (const bool in_place : {true, false}) {
      const_rows columns = d_result;
      for (std::int64_t column = 0; const int part : launch_->inputs) {
        columns.features = moved(d_result.features, column);
        columns.channels = net_.nodes[part].channels;
        if (in_place == value_slices::is_in_place(plan_.slices.gradients, launch_->result, part, column)) {
          if (in_place) written_[part] = needed_[part];
          if (!in_place) contribute(part, columns);
        }
        column += columns.channels;
      }
    }
  }

  void add_rowwise(const const_rows& d_result) {
    using enum row_function;
    const node& layer = net_.nodes[launch_->head];
    // `other` is the value that the gradient reads too.
    const auto pass_back = [&](int input, row_function function, int other = none) {
      if (!needed_[input]) return;
      const rows b = other != none ? arrays_.features(other) : rows{};
      add_and_sum(rowwise_call(function, -layer.offset, d_result, b, target_for(input)));
    };
    const int x = layer.inputs[0];
    switch (layer.rowwise) {
      case sigmoid: return pass_back(x, sigmoid_gradient, launch_->result);
      case tanh: return pass_back(x, tanh_gradient, launch_->result);
      case shift: return pass_back(x, shift);
      case sum: return pass_back(x, repeat);
      case repeat: return pass_back(x, sum);
      default: pass_back(x, product, layer.inputs[1]); return pass_back(layer.inputs[1], product, x);
    }
  }

  void add_joined_parts(const const_rows& d_result) {
    for (int i = 0; i < std::ssize(launch_->inputs); ++i)
      contribute(launch_->inputs[i], d_result, arrays_.start_of(launch_->result, i));
  }

  template <class Call>
  void add_segmented(const const_rows& d_result) {
    add_and_sum(arrays_.template segmented<Call>(launch_->result, d_result, target_for(launch_->inputs[0]), true));
  }

  void add_dense(const std::vector<const T*>& given) {
    const node& layer = net_.nodes[launch_->head];
    if (!needed_[layer.inputs[0]]) return;
    const sparse_level& voxels = arrays_.voxels_of(layer.inputs[0]);
    for (const T* gradient : given) {
      const rows d_in = target_for(layer.inputs[0]);
      add_and_sum(dense_to_sparse_args<T>{.rows = d_in.capacity,
                                          .channels = d_in.channels,
                                          .batches = d_in.batches,
                                          .grid = d_in.grid,
                                          .coords = d_in.coords,
                                          .dense = gradient,
                                          .features = d_in.features,
                                          .layout = layer.layout,
                                          .features_stride = d_in.stride,
                                          .row_count = d_in.count,
                                          .first_rows = voxels.distinct ? nullptr : voxels.first_rows,
                                          .axis_order = layer.axis_order});
    }
  }

  void add_custom(const const_rows& d_result) {
    const node& layer = net_.nodes[launch_->head];
    if (layer.backward == nullptr && outcome_.ok()) {
      outcome_ = status(
          errc::invalid_argument, "network",
          {"the custom step ", in_quotes(layer.name).c_str(), " has no backward, but its inputs need a gradient"});
    }
    custom_backward_step call = {
        &layer, {}, as_rows<const void>(arrays_.features(launch_->result)), as_rows<const void>(d_result), {}};
    for (const int input : layer.inputs) {
      call.inputs.push_back(as_rows<const void>(arrays_.features(input)));
      call.d_inputs.push_back(as_rows<void>(target_for(input)));
    }
    add_and_sum(std::move(call));
  }

  /// Has the last moves take this operation's vector gradients to the caller.
  void finish_vectors() {
    parameters().for_each_vector([&](const bound_tensor& tensor, vector_slot slot) {
      if (tensor.gradient == nullptr) return;
      last_moves_.add(
          tensor.target,
          vector_move(has_gradient_[tensor.target] ? move_kind::add : move_kind::store, tensor.gradient, tensor.wide,
                      arrays_.vector(*launch_, slot, plan_.last_time()), plan_.sources[launch_->index].out_channels));
      has_gradient_[tensor.target] = true;
    });
  }

  /// A parameter that no gradient has reached gets zeros.
  void add_last_moves() {
    const auto clear = [&](const bound_tensor& tensor, const parameter_move& move) {
      if (tensor.gradient == nullptr || has_gradient_[tensor.target]) return;
      last_moves_.add(tensor.target, move);
      has_gradient_[tensor.target] = true;
    };
    for (const planned_operation& launch : plan_.operations) {
      const bound_operation& own = request_.gradients->operations[launch.index];
      const weight_source& source = plan_.sources[launch.index];
      clear(own.weight, weight_move(move_kind::store, own.weight.gradient, own.weight, nullptr, source,
                                    request_.gradients->layout));
      own.for_each_vector([&](const bound_tensor& tensor, vector_slot) {
        clear(tensor, vector_move(move_kind::store, tensor.gradient, tensor.wide, nullptr, source.out_channels));
      });
    }
    for (std::vector<parameter_move>& round : last_moves_.rounds)
      order_.add({"parameters' gradients"}, call_for_moves<T>(list_, std::move(round)));
  }

  pass_arrays<T>& arrays_;
  const blueprint& plan_;
  const graph& net_;
  backward_request<T> request_;
  step_list<backward_call<T>>& list_;
  step_order<backward_call<T>> order_;
  std::vector<bool> needed_, written_;  ///< by node: its gradient
  launch_rounds<parameter_move> last_moves_;
  std::vector<bool> has_gradient_;  ///< by target
  int convolutions_ = 0;            ///< up to and with the present operation
  status outcome_;

  const planned_operation* launch_ = nullptr;  ///< this and the rest are of the present operation
  std::int64_t spare_bytes_ = 0;
  std::vector<std::pair<int, rows>> spares_;
};

}  // namespace kernels::detail::sparse_network
