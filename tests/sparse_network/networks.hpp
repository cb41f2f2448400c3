// Builds and runs a network on either executor, in guarded and poisoned storage.
#pragma once

#include <catch2/matchers/catch_matchers_string.hpp>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/voxels.hpp>

#include "../../examples/support/models.hpp"

namespace kernels::support {

inline const conv_window halving = {.kernel = {2, 2, 2}, .stride = {2, 2, 2}};

inline void require_failure(const status& outcome, const std::string& text) {
  REQUIRE_THAT(outcome.message(), Catch::Matchers::ContainsSubstring(text));
  REQUIRE(!outcome.ok());
}

/// Tensors of doubles.
struct given_weights {
  std::vector<named_tensor> tensors;
  std::deque<std::vector<double>> values;

  void add(const std::string& name, const std::vector<std::int64_t>& shape, const std::vector<double>& data) {
    tensors.push_back({name, tensor_type::float64, shape, values.emplace_back(data).data()});
  }
};

struct found_output {
  std::vector<double> values;
  coordinates coords;

  bool operator==(const found_output&) const = default;
};

template <class Executor, class Value>
std::vector<Value> read_array(const Value* data, std::int64_t count) {
  std::vector<Value> values(data, data + (is_gpu<Executor> ? 0 : count));
  values.resize(count);
  if (is_gpu<Executor> && count > 0) copy_bytes(values.data(), data, count * sizeof(Value));
  return values;
}

template <class Executor, class T>
std::vector<found_output> read_outputs(std::span<const network_output<T>> outputs) {
  std::vector<found_output> all;
  for (const network_output<T>& output : outputs) {
    const network_rows<const T>& rows = output.rows;
    const std::int64_t count = rows.count != nullptr ? read_array<Executor>(rows.count, 1)[0] : rows.capacity;
    all.push_back({doubles(read_array<Executor>(output.data(),
                                                output.dense != nullptr ? output.elements : count * rows.channels)),
                   read_array<Executor>(rows.coords, 4 * count)});
  }
  return all;
}

template <class Executor, class T>
struct test_network {
  harness<Executor> on;
  network<T> net;
  Executor executor = make_executor<Executor>({});

  explicit test_network(const network_builder& layers, int side_streams = 5, bool keep_what_fits = false) {
    build_network_args<T> args = {
        .builder = &layers, .network = &net, .side_streams = side_streams, .keep_what_fits = keep_what_fits};
    args.storage = on.bytes(network_bytes(executor, args));
    on.finish(build_network(executor, args));
  }

  test_network(const network_builder& layers, std::span<const named_tensor> tensors,
               weight_layout layout = weight_layout::native, int side_streams = 5)
      : test_network(layers, side_streams) {
    on.finish(load_weights(executor, {.network = &net, .tensors = tensors, .layout = layout}));
  }

  std::vector<found_output> run(const coordinates& coords, const std::vector<double>& features) {
    on.finish(network_forward(executor, {.network = &net,
                                         .rows = row_count(coords),
                                         .coords = on.input(coords, 1),
                                         .features = on.input(elements<T>(features), 1)}));
    return outputs();
  }

  [[nodiscard]] std::vector<found_output> outputs() const { return read_outputs<Executor, T>(net.outputs()); }

  [[nodiscard]] network_report report() const {
    network_report found;
    throw_on_failure(read_network_report(executor, {.network = &net, .report = &found}));
    REQUIRE(read_array<Executor>(net.overflow(), 1)[0] == (found.overflow ? 1 : 0));
    return found;
  }

  [[nodiscard]] std::vector<std::string> step_names() const {
    std::vector<std::string> names;
    for (const network_step& step : net.steps()) names.push_back(step.name);
    return names;
  }
};

/// To within a share of the largest value.
inline void require_same_output(const found_output& actual, const found_output& expected, double share) {
  REQUIRE(actual.coords == expected.coords);
  double largest = 0;
  for (const double value : expected.values) largest = std::max(largest, std::abs(value));
  require_close(actual.values, expected.values, 0, share * largest);
}

}  // namespace kernels::support
