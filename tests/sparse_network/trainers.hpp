// Runs a network with bound parameters on either executor, at a capacity or at exact sizes, in guarded and poisoned
// memory.
#pragma once

#include <map>

#include <sparse_network/networks.hpp>
#include <support/parameters.hpp>

namespace kernels::support {

using values_by_name = std::map<std::string, std::vector<double>>;

struct network_form {
  bool exact = false, training = true;
  weight_layout layout = weight_layout::native;
  int side_streams = 5;
};

/// Passes that are exact have memory of their own, so a test can hold several.
template <class T>
struct test_pass {
  network_pass<T> pass;
  std::vector<network_output<T>> outputs;
  std::vector<std::int64_t> input_sizes;
};

template <class Executor, class T, class W = compute_t<T>>
struct test_trainer {
  harness<Executor> on;
  Executor executor = make_executor<Executor>({});
  network_form form;
  network<T> net;
  parameter_arrays<Executor, W> parameters;

  explicit test_trainer(const network_builder& layers, const network_form& how = {})
      : test_trainer(layers, how, example::random_weights(layers, 1, how.layout).tensors()) {}

  test_trainer(const network_builder& layers, const network_form& how, std::span<const named_tensor> tensors)
      : form(how), parameters(tensors) {
    build_network_args<T> args = {.builder = &layers,
                                  .network = &net,
                                  .side_streams = form.side_streams,
                                  .training = form.training,
                                  .exact = form.exact};
    args.storage = on.bytes(network_bytes(executor, args));
    on.finish(build_network(executor, args));
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      parameters.gradients[i].write(poison<W>(parameters.gradients[i].size()));
      if (!form.training) parameters.list[i].gradient = nullptr;
    }
    bind({.input_gradients = form.training});
  }

  void bind(bind_parameters_args<T> args) {
    args.network = &net;
    args.parameters = parameters.list;
    args.layout = form.layout;
    on.finish(bind_parameters(executor, args));
  }

  test_pass<T> forward(const coordinates& coords, const std::vector<double>& features) {
    const count_network_args<T> voxels = {.rows = row_count(coords), .coords = on.input(coords, 1)};
    const T* input = on.input(elements<T>(features), 1);
    if (form.exact) return forward(count(voxels), {input}, {std::ssize(features)});
    on.finish(
        network_forward(executor, {.network = &net, .rows = voxels.rows, .coords = voxels.coords, .features = input}));
    return {{}, {net.outputs().begin(), net.outputs().end()}, {std::ssize(features)}};
  }

  network_pass<T> count(count_network_args<T> args) {
    network_pass<T> pass;
    args.network = &net;
    args.pass = &pass;
    args.scratch = on.bytes(counting_bytes(executor, args));
    on.finish(count_network_rows(executor, args));
    return pass;
  }

  test_pass<T> forward(network_pass<T> pass, const std::vector<const T*>& inputs,
                       const std::vector<std::int64_t>& sizes) {
    std::vector<T*> outputs;
    for (const network_output<T>& output : pass.outputs()) outputs.push_back(on.template output<T>(output.elements));
    on.finish(network_forward(executor, {.network = &net,
                                         .inputs = inputs,
                                         .pass = &pass,
                                         .storage = on.bytes(pass.bytes()),
                                         .map_storage = on.bytes(pass.map_bytes()),
                                         .outputs = outputs}));
    const std::span<const network_output<T>> placed = pass.outputs();
    return {std::move(pass), {placed.begin(), placed.end()}, sizes};
  }

  /// An empty list stands for an output without a gradient. Returns the inputs' gradients, if they are wanted.
  std::vector<std::vector<double>> backward(test_pass<T>& ran, const std::vector<std::vector<double>>& d_outputs,
                                            bool of_inputs = true, network_backward_args<T> args = {}) {
    std::vector<const T*> given;
    for (std::size_t i = 0; i < d_outputs.size(); ++i) {
      const auto whole = on.template output<T>(d_outputs[i].empty() ? 0 : ran.outputs[i].elements);
      whole.write(elements<T>(d_outputs[i]));
      given.push_back(whole);
    }
    std::vector<array<Executor, T>> arrays;
    std::vector<T*> d_inputs;
    for (const std::int64_t size : ran.input_sizes) {
      if (of_inputs) d_inputs.push_back(arrays.emplace_back(on.template output<T>(size, 1)));
    }
    args.network = &net;
    args.d_outputs = given;
    args.d_inputs = d_inputs;
    args.pass = form.exact ? &ran.pass : nullptr;
    on.finish(network_backward(executor, args));
    std::vector<std::vector<double>> found;
    found.reserve(arrays.size());
    for (const auto& each : arrays) found.push_back(doubles(each.read()));
    return found;
  }

  [[nodiscard]] std::vector<found_output> results(const test_pass<T>& ran) const {
    return read_outputs<Executor, T>(ran.outputs);
  }

  /// The gradients that are bound, and the running statistics.
  [[nodiscard]] values_by_name written() const {
    values_by_name all;
    for (std::size_t i = 0; i < parameters.list.size(); ++i) {
      const network_parameter& each = parameters.list[i];
      if (each.gradient != nullptr) all[each.name] = doubles(parameters.gradients[i].read());
      if (parameters.gradients[i].size() == 0) all[each.name] = doubles(parameters.values[i].read());
    }
    return all;
  }

  /// One step with seeded gradients. Beside `written`, it returns the outputs and the input's gradient.
  values_by_name step(const coordinates& coords, const std::vector<double>& features, int seed) {
    test_pass<T> ran = forward(coords, features);
    const std::vector<found_output> outputs = results(ran);
    const std::vector<double> d_input = backward(ran, random_gradients(outputs, seed))[0];
    values_by_name all = written();
    all["input"] = d_input;
    for (std::size_t i = 0; i < outputs.size(); ++i) all["output " + std::to_string(i)] = outputs[i].values;
    return all;
  }

  /// For some seeds, an output has none.
  static std::vector<std::vector<double>> random_gradients(const std::vector<found_output>& outputs, int seed) {
    random_source random(seed);
    std::vector<std::vector<double>> all;
    all.reserve(outputs.size());
    for (const found_output& output : outputs)
      all.push_back(random.normal<double>(seed % 5 == std::ssize(all) + 1 ? 0 : std::ssize(output.values)));
    return all;
  }
};

inline double length_of(const std::vector<double>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

/// To within a share of each tensor's length. Some gradients are zero but for rounding, so a little of the longest
/// counts too.
inline void require_same_tensors(const values_by_name& actual, const values_by_name& expected, double share) {
  REQUIRE(actual.size() == expected.size());
  double longest = 0;
  for (const auto& each : expected) longest = std::max(longest, length_of(each.second));
  for (const auto& each : expected) {
    INFO(each.first);
    std::vector<double> errors = actual.at(each.first);
    REQUIRE(errors.size() == each.second.size());
    std::ranges::transform(errors, each.second, errors.begin(), std::minus());
    REQUIRE(length_of(errors) <= share * (length_of(each.second) + longest / 50));
  }
}

/// A leaky ReLU as a step of one's own, made of a call that runs on either executor.
template <class Executor, class T>
custom_layer leaky_step() {
  static constexpr auto scale = [](const network_rows<const void>& values, const network_rows<const void>& signs,
                                   const network_rows<void>& result, [[maybe_unused]] CUstream_st* on_stream) {
    Executor executor;
    if constexpr (is_gpu<Executor>) executor.stream = on_stream;
    if (result.features == nullptr) return status();
    return sparse_conv_epilogue_backward<T>(executor, {.rows = result.capacity,
                                                       .channels = result.channels,
                                                       .d_output = static_cast<const T*>(values.features),
                                                       .output = static_cast<const T*>(signs.features),
                                                       .activation = activation::leaky_relu,
                                                       .leaky_slope = 0.5,
                                                       .d_sum = static_cast<T*>(result.features),
                                                       .d_output_stride = values.stride,
                                                       .output_stride = signs.stride,
                                                       .d_sum_stride = result.stride,
                                                       .row_count = result.count});
  };
  return {
      .name = "leaky",
      .run = [](const custom_call& call) { return scale(call.inputs[0], call.inputs[0], call.output, call.stream); },
      .backward =
          [](const custom_backward_call& call) {
            return scale(call.d_output, call.output, call.d_inputs[0], call.stream);
          }};
}

}  // namespace kernels::support
