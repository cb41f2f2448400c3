// A norm on the host, and how to run both its passes on either executor.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {

using numbers = std::vector<double>;

enum class norm_type { batch, running, layer, rms };

/// Arrays are packed, and an empty one is absent.
template <class T, class W = T>
struct norm_case {
  norm_type type = norm_type::batch;
  int rows = 0, channels = 1;
  std::vector<T> input = {}, residual = {}, d_output = {};
  std::vector<W> gamma = {}, beta = {}, running_mean = {}, running_variance = {};
  std::vector<W> earlier_gradient = {};  ///< of gamma and of beta, to accumulate
  kernels::activation activation = activation::none;
  double eps = 1e-5;
  int padding = 0, misalign = 0;
  std::optional<int> count = {};
  bool in_place = false;  ///< d_input is d_output

  [[nodiscard]] bool is_over_rows() const { return type <= norm_type::running; }
};

struct norm_results {
  numbers output, d_input, d_residual, d_gamma, d_beta, running_mean, running_variance;

  bool operator==(const norm_results&) const = default;
};

template <class Executor, class T, class W = T>
class loaded_norm {
 public:
  harness<Executor> on;
  batch_norm_forward_args<T, W> batch_forward;
  batch_norm_backward_args<T, W> batch_backward;
  layer_norm_forward_args<T, W> layer_forward;
  layer_norm_backward_args<T, W> layer_backward;

  explicit loaded_norm(const norm_case<T, W>& host) : host_(host), stride_(host.channels + host.padding) {
    const auto upload = [&](const auto& values) { return on.input(values, host.misalign); };
    const auto matrix = [&](const std::vector<T>& values) {
      return upload(padded(values, host.channels, host.padding));
    };
    const auto room = [&] { return on.template output<T>(host.rows * stride_, host.misalign); };
    const auto d_output = matrix(host.d_output);
    output_ = room();
    d_input_ = host.in_place ? d_output : room();
    if (!host.residual.empty()) d_residual_ = room();
    for (auto* gradient : {&d_gamma_, &d_beta_})
      *gradient = host.earlier_gradient.empty() ? on.template output<W>(host.channels) : upload(host.earlier_gradient);
    mean_ = upload(host.running_mean);
    variance_ = upload(host.running_variance);

    batch_forward = batch_norm_forward_args<T, W>{
        .input = matrix(host.input),
        .gamma = upload(host.gamma),
        .beta = upload(host.beta),
        .residual = matrix(host.residual),
        .saved = on.template output<compute_t<T>>(2 * host.channels, host.misalign),
        .statistics = host.type == norm_type::running ? norm_statistics::running : norm_statistics::batch,
        .running_mean = mean_,
        .running_variance = variance_,
        .momentum = 0.25,
        .residual_stride = stride_,
        .row_count = on.count(host.count)};
    batch_backward = batch_norm_backward_args<T, W>{.residual = batch_forward.residual,
                                                    .saved = batch_forward.saved,
                                                    .d_output = d_output,
                                                    .d_residual = d_residual_,
                                                    .statistics = batch_forward.statistics,
                                                    .residual_stride = stride_,
                                                    .d_residual_stride = stride_};
    layer_backward.d_output = d_output;
    layer_forward.kind = layer_backward.kind =
        host.type == norm_type::rms ? layer_norm_kind::rms : layer_norm_kind::layer;
    describe(batch_forward);
    describe(batch_backward);
    describe(layer_forward);
    describe(layer_backward);
  }

  norm_results run() {
    if (host_.is_over_rows()) {
      on.run(batch_forward);
      on.run(batch_backward);
    } else {
      on.run(layer_forward);
      on.run(layer_backward);
    }
    return results();
  }

  [[nodiscard]] norm_results results() const {
    const auto rows_of = [&](const array<Executor, T>& matrix, bool was_poisoned = true) {
      const std::int64_t used = matrix.size() == 0 ? 0 : host_.count.value_or(host_.rows) * host_.channels;
      std::vector<T> values = unpadded(matrix.read(), host_.channels, host_.padding);
      if (!was_poisoned) values.resize(used);
      return doubles(written_part(values, used));
    };
    return {rows_of(output_),         rows_of(d_input_, !host_.in_place),
            rows_of(d_residual_),     doubles(d_gamma_.read()),
            doubles(d_beta_.read()),  doubles(mean_.read()),
            doubles(variance_.read())};
  }

 private:
  template <class Args>
  void describe(Args& args) const {
    args.rows = host_.rows;
    args.channels = host_.channels;
    args.input = batch_forward.input;
    args.gamma = batch_forward.gamma;
    args.beta = batch_forward.beta;
    args.activation = host_.activation;
    args.leaky_slope = 0.25;
    args.input_stride = stride_;
    args.row_count = batch_forward.row_count;
    if constexpr (requires { args.eps; }) args.eps = host_.eps;
    if constexpr (requires { args.output; }) {
      args.output = output_;
      args.output_stride = stride_;
    } else {
      args.d_input = d_input_;
      args.d_gamma = d_gamma_;
      args.d_beta = d_beta_;
      args.accumulate = !host_.earlier_gradient.empty();
      args.d_output_stride = args.d_input_stride = stride_;
    }
  }

  norm_case<T, W> host_;
  std::int64_t stride_;
  array<Executor, T> output_, d_input_, d_residual_;
  array<Executor, W> d_gamma_, d_beta_, mean_, variance_;
};

template <class Executor, class T, class W>
norm_results results_of(const norm_case<T, W>& host) {
  return loaded_norm<Executor, T, W>(host).run();
}

/// With every array that its type takes.
template <class T, class W = T>
norm_case<T, W> random_norm(random_source& random, norm_type type, int rows, int channels) {
  const std::int64_t size = std::int64_t{rows} * channels;
  norm_case<T, W> host = {.type = type,
                          .rows = rows,
                          .channels = channels,
                          .input = random.normal<T>(size, 2),
                          .d_output = random.normal<T>(size),
                          .gamma = random.normal<W>(channels),
                          .beta = random.normal<W>(channels)};
  if (!host.is_over_rows()) return host;
  host.residual = random.normal<T>(size);
  host.running_mean = random.normal<W>(channels);
  for (const double value : random.normal<double>(channels))
    host.running_variance.push_back(round_to<W>(1 + value * value));
  return host;
}

/// One step of each result's format, plus what the arithmetic loses beside its largest value.
template <class T, class W = T>
void require_same_results(const norm_results& actual, const norm_results& expected,
                          double lost = sizeof(T) == 8 ? 1e-13 : 2e-5) {
  const auto require = [&](const char* name, numbers norm_results::* part, double step) {
    INFO(name);
    double largest = 1;
    for (const double value : expected.*part) largest = std::max(largest, std::abs(value));
    require_close(actual.*part, expected.*part, step, lost * largest);
  };
  require("output", &norm_results::output, epsilon<T>);
  require("d_input", &norm_results::d_input, epsilon<T>);
  require("d_residual", &norm_results::d_residual, epsilon<T>);
  require("d_gamma", &norm_results::d_gamma, epsilon<W>);
  require("d_beta", &norm_results::d_beta, epsilon<W>);
  require("running_mean", &norm_results::running_mean, epsilon<W>);
  require("running_variance", &norm_results::running_variance, epsilon<W>);
}

}  // namespace kernels::support
