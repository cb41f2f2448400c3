// The body of calibrate_network.
//   1. Every input runs at full precision, which gives each channel's range and each level's rows.
//   2. The layers that would be faster get their codes and scales.
//   3. Each of those runs alone in 8 bits, which tells how much error it adds.
//   4. All run together. While that is over the budget, those that add the most error for their gain are given back.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/calibration/gains.hpp>
#include <kernels/sparse_network/detail/calibration/scales.hpp>
#include <kernels/sparse_network/detail/calibration/trial.hpp>

namespace kernels {
namespace detail::sparse_network {

template <class Executor, class T>
class calibrator {
 public:
  calibrator(const Executor& executor, const calibrate_network_args<T>& args)
      : executor_(executor),
        args_(args),
        net_(builder_access::graph_of(*args.builder)),
        chosen_(net_),
        fused_(net_),
        rows_(net_.levels.size()),
        full_(executor, args) {
    for (int i = 0; i < std::ssize(net_.nodes); ++i) {
      const std::optional<operation>& launch = fused_.operations[i];
      if (!launch || !launch->multiplies(net_)) continue;
      const weight_source source(net_, *launch, i, {});
      const char* obstacle = obstacle_to(args.precision, net_, source);
      layers_.emplace(launch->head, layer_state{source, obstacle != nullptr ? obstacle : not_faster});
      if (obstacle == nullptr) chosen_.nodes[launch->head].precision = args.precision;
    }
  }

  status calibrate(calibrated_network& result) {
    foreseen_ = 2 * std::ssize(args_.inputs) + std::ssize(chosen_layers());
    status outcome = measure_ranges();
    if (!outcome.ok()) return outcome;
    costs().drop_losers(chosen_);
    foreseen_ = 2 * std::ssize(args_.inputs) + std::ssize(chosen_layers());
    outcome = round_weights();
    if (outcome.ok()) outcome = full_.build(*args_.builder, args_.tensors);
    if (outcome.ok()) outcome = measure_each_layer();
    return outcome.ok() ? meet_budget(result) : outcome;
  }

 private:
  static constexpr double budget_share = 0.9;  // leaves room for inputs that calibration has not seen

  struct layer_state {
    weight_source source;
    const char* reason;
    std::shared_ptr<const coded_weights> codes = {};
    double error = 0;
  };

  [[nodiscard]] pass_costs costs() const { return {fused_, rows_, sizeof(T)}; }

  [[nodiscard]] std::vector<int> chosen_layers() const {
    std::vector<int> chosen;
    for (const auto& entry : layers_) {
      if (chosen_.nodes[entry.first].precision != precision::full) chosen.push_back(entry.first);
    }
    return chosen;
  }

  void count_trial() {
    if (args_.progress) args_.progress(++done_, foreseen_);
  }

  static status about_input(std::int64_t index, const status& cause) {
    return about("inputs[" + std::to_string(index) + "]", cause);
  }

  /// Names the layer that a value comes from.
  [[nodiscard]] status not_finite_at(int value) const {
    while (net_.nodes[value].name.empty() && !net_.nodes[value].inputs.empty()) value = net_.nodes[value].inputs[0];
    const node& layer = net_.nodes[value];
    const std::string place = layer.kind == layer_kind::input ? "in its features" : "after " + in_quotes(layer.name);
    return {errc::invalid_argument, "inputs", {"a value is not finite ", place.c_str()}};
  }

  /// The inputs, the outputs and what the layers read become the outputs of a copy, in the order of the layers.
  status measure_ranges() {
    for (const int layer : chosen_layers()) {
      for (const int leaf : leaves_of(net_, net_.nodes[layer].inputs[0]))
        sizes_[leaf].resize(net_.nodes[leaf].channels);
    }
    network_builder watching = *args_.builder;
    graph& copy = builder_access::graph_of(watching);
    std::vector<int> watched;
    std::set<int> returned;
    for (node& layer : copy.nodes) {
      if (layer.kind != layer_kind::output) continue;
      returned.insert(layer.inputs[0]);
      layer.kind = layer_kind::activate;  // which nothing reads, so it never runs
    }
    for (int i = 0; i < std::ssize(net_.nodes); ++i) {
      if (!sizes_.contains(i) && !returned.contains(i) && net_.nodes[i].kind != layer_kind::input) continue;
      watched.push_back(i);
      copy.nodes.push_back({layer_kind::output, "watched", {i}, net_.nodes[i].channels, net_.nodes[i].level});
    }
    trial_network<Executor, T> trial(executor_, args_);
    status outcome = trial.build(watching, args_.tensors);
    std::int64_t most_rows = 0;
    for (std::int64_t i = 0; i < std::ssize(args_.inputs) && outcome.ok(); ++i) {
      outcome = about_input(i, trial.run(args_.inputs[i], [&](std::size_t output, const std::vector<float>& values) {
        return note_values(watched[output], values);
      }));
      if (!outcome.ok()) break;
      for (std::size_t level = 0; level < rows_.size(); ++level)
        rows_[level] += static_cast<double>(trial.levels()[level].rows);
      if (trial.levels()[0].rows > most_rows) largest_input_ = i;
      most_rows = std::max<std::int64_t>(most_rows, trial.levels()[0].rows);
      count_trial();
    }
    return outcome.ok() && most_rows == 0 ? status(errc::invalid_argument, "inputs", {"inputs have no rows"}) : outcome;
  }

  status note_values(int value, const std::vector<float>& values) {
    if (!std::ranges::all_of(values, is_finite)) return not_finite_at(value);
    const auto found = sizes_.find(value);
    for (auto next = values.begin(); found != sizes_.end() && next != values.end();) {
      for (size_histogram& channel : found->second) channel.add(*next++);
    }
    return {};
  }

  status round_weights() {
    const weight_reader reader(args_.tensors, args_.layout);
    channel_scales scales(net_, sizes_, code_type_of(args_.precision));
    std::map<int, std::vector<float>> weights;
    for (const int layer : chosen_layers()) {
      const weight_source& source = layers_.at(layer).source;
      weights[layer].resize(source.weights());
      if (const status outcome = reader.read_weights(source, weights[layer].data()); !outcome.ok()) return outcome;
      scales.weigh(net_.nodes[layer], weights[layer]);
    }
    scales.widen_weak_channels();
    for (const auto& [layer, values] : weights) layers_.at(layer).codes = scales.round(net_.nodes[layer], values);
    return {};
  }

  /// The network with those layers in 8 bits.
  [[nodiscard]] calibrated_network with_codes(const std::vector<int>& layers) const {
    calibrated_network made = {*args_.builder};
    std::set<std::string> replaced;
    for (const int layer : layers) {
      const layer_state& own = layers_.at(layer);
      const weight_source& source = own.source;
      builder_access::graph_of(made.builder).nodes[layer].precision = args_.precision;
      made.memory.push_back(own.codes);
      const auto add = [&](const char* field, tensor_type type, std::vector<std::int64_t> shape, const auto& values) {
        made.tensors.push_back({*replaced.insert(source.name + field).first, type, std::move(shape), values.data()});
      };
      add(".weight", code_type_of(args_.precision), source.shape_in(weight_layout::native), own.codes->weight);
      add(".weight_scale", tensor_type::float32, {source.out_channels}, own.codes->weight_scale);
      add(".input_scale", tensor_type::float32, {source.in_channels}, own.codes->input_scale);
    }
    for (const named_tensor& tensor : args_.tensors) {
      if (!replaced.contains(tensor.name)) made.tensors.push_back(tensor);
    }
    return made;
  }

  status measure_each_layer() {
    const calibration_input<T>& input = args_.inputs[largest_input_];
    host_outputs expected, found;
    status outcome = full_.run_into(input, expected);
    for (const int layer : chosen_layers()) {
      const calibrated_network alone = with_codes({layer});
      trial_network<Executor, T> trial(executor_, args_);
      if (outcome.ok()) outcome = trial.build(alone.builder, alone.tensors, &full_);
      if (outcome.ok()) outcome = trial.run_into(input, found);
      if (!outcome.ok()) break;
      output_error error;
      error.add(found, expected);
      layers_.at(layer).error = error.value();
      count_trial();
    }
    return outcome;
  }

  status measure_error(calibrated_network& made) {
    foreseen_ = done_ + std::ssize(args_.inputs);
    trial_network<Executor, T> trial(executor_, args_);
    status outcome = trial.build(made.builder, made.tensors, &full_);
    output_error error;
    host_outputs expected, found;
    for (const calibration_input<T>& input : args_.inputs) {
      if (outcome.ok()) outcome = full_.run_into(input, expected);
      if (outcome.ok()) outcome = trial.run_into(input, found);
      if (!outcome.ok()) return outcome;
      error.add(found, expected);
      count_trial();
    }
    made.error = error.value();
    return outcome;
  }

  /// The layers' errors are nearly independent, so their squares add up. It gives back one layer at least, and then
  /// more until the rest have no more than `share` of that sum.
  void give_back(double share) {
    std::vector<int> chosen = chosen_layers();
    const auto square = [&](int layer) { return std::pow(std::min(layers_.at(layer).error, 1e6), 2); };
    std::ranges::stable_sort(chosen, {}, [&](int layer) { return square(layer) / (1 + costs().gain_of(net_, layer)); });
    double left = 0;
    for (const int layer : chosen) left += square(layer);
    const double allowed = share * left;
    do {
      left -= square(chosen.back());
      chosen_.nodes[chosen.back()].precision = precision::full;
      layers_.at(chosen.back()).reason = "would cost too much accuracy";
      chosen.pop_back();
    } while (!chosen.empty() && left > allowed);
    costs().drop_losers(chosen_);
  }

  status meet_budget(calibrated_network& result) {
    const double budget = budget_share * args_.max_error;
    calibrated_network made;
    for (;; give_back(std::pow(budget / made.error, 2))) {
      made = with_codes(chosen_layers());
      if (const status outcome = measure_error(made); !outcome.ok()) return outcome;
      if (made.error <= budget || made.memory.empty()) break;
    }
    for (const auto& [layer, own] : layers_) {
      const precision kept = chosen_.nodes[layer].precision;
      made.layers.push_back({own.source.name, {layer}, kept, own.error, kept == precision::full ? own.reason : ""});
    }
    result = std::move(made);
    return {};
  }

  const Executor& executor_;
  const calibrate_network_args<T>& args_;
  const graph& net_;
  graph chosen_;  ///< with the layers that are still in 8 bits
  fused_graph fused_;
  std::map<int, layer_state> layers_;                 ///< by node: those that multiply
  std::map<int, std::vector<size_histogram>> sizes_;  ///< by leaf
  std::vector<double> rows_;                          ///< by level, of all the inputs
  trial_network<Executor, T> full_;
  std::int64_t largest_input_ = 0, done_ = 0, foreseen_ = 0;
};

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static status calibrate_network(const Executor& executor, const calibrate_network_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("calibrate_network");
  check.require(args.builder != nullptr, "builder", "must not be null");
  check.require(args.precision == precision::int8 || args.precision == precision::fp8, "precision",
                "must be int8 or fp8");
  check.require(!args.inputs.empty(), "inputs", "must not be empty: the scales come from usual inputs");
  check.not_negative("max_error", args.max_error);
  check.enumerator("layout", args.layout, weight_layout::pytorch);
  check.require(args.allocate != nullptr, "allocate", "is required");
  check.require(args.result != nullptr, "result", "must not be null");
  if (!check.ok()) return check.result();
  check.require(builder_access::graph_of(*args.builder).code_type() == tensor_type::other, "builder",
                "has layers in 8 bits already");
  if (!check.ok()) return check.result();
  status outcome = check_builder(*args.builder, false, true);
  if (outcome.ok()) outcome = check_codes<T>(executor, code_type_of(args.precision));
  if (outcome.ok()) outcome = calibrator<Executor, T>(executor, args).calibrate(*args.result);
  return about(check.call(), outcome);
}

}  // namespace kernels
