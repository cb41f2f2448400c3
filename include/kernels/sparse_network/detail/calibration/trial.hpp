// A network that calibration runs, at exact sizes, and whose outputs it reads back.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include <kernels/sparse_network/calibration.hpp>
#include <kernels/sparse_network/detail/runtime/build.hpp>
#include <kernels/sparse_network/detail/runtime/count.hpp>
#include <kernels/sparse_network/detail/runtime/forward.hpp>

namespace kernels::detail::sparse_network {

/// By output.
using host_outputs = std::vector<std::vector<float>>;

/// The relative error of the output for which it is largest, over any number of passes.
class output_error {
 public:
  void add(const host_outputs& found, const host_outputs& expected) {
    squares_.resize(expected.size());
    for (std::size_t output = 0; output < expected.size(); ++output) {
      for (std::size_t i = 0; i < expected[output].size(); ++i) {
        const double right = expected[output][i], off = found[output][i] - right;
        squares_[output].error += off * off;
        squares_[output].size += right * right;
      }
    }
  }

  [[nodiscard]] double value() const {
    double worst = 0;
    for (const auto [error, size] : squares_) {
      if (!is_finite(error) || (size == 0 && error > 0)) return std::numeric_limits<double>::max();
      if (size > 0) worst = std::max(worst, std::sqrt(error / size));
    }
    return worst;
  }

 private:
  struct sums {
    double error = 0, size = 0;
  };
  std::vector<sums> squares_;
};

template <class Executor, class T>
class trial_network {
 public:
  trial_network(const Executor& executor, const calibrate_network_args<T>& args) : executor_(executor), args_(args) {}

  /// `full` is optional: the same network at full precision, whose weights need not be converted again.
  status build(const network_builder& builder, std::span<const named_tensor> tensors,
               const trial_network* full = nullptr) {
    build_network_args<T> call = {
        .builder = &builder, .network = &net_, .side_streams = 0, .keep_what_fits = true, .exact = true};
    call.storage = take(network_bytes<T>(executor_, call), weights_);
    const status outcome = build_network<T>(executor_, call);
    if (!outcome.ok()) return outcome;
    return upload_weights(*network_access::program_of(net_), {tensors, args_.layout}, stream_of(executor_),
                          full != nullptr ? network_access::program_of(full->net_).get() : nullptr);
  }

  /// Calls use(the output's place, its values), one output at a time.
  template <class Use>
  status run(const calibration_input<T>& input, Use use) {
    count_network_args<T> count = {.network = &net_,
                                   .pass = &pass_,
                                   .rows = input.rows,
                                   .coords = input.coords,
                                   .points = input.points,
                                   .point_batches = input.point_batches,
                                   .batches = input.batches,
                                   .grid = input.grid,
                                   .levels = input.levels};
    std::shared_ptr<void> storage;
    count.scratch = take(counting_bytes<T>(executor_, count), storage);
    status outcome = count_network_rows<T>(executor_, count);
    if (!outcome.ok()) return outcome;
    std::vector<std::shared_ptr<void>> memory(pass_.outputs().size());
    std::vector<T*> outputs;
    for (const network_output<T>& output : pass_.outputs())
      outputs.push_back(static_cast<T*>(take(output.elements * sizeof(T), memory[outputs.size()]).data));
    outcome = network_forward<T>(executor_, {.network = &net_,
                                             .features = input.features,
                                             .inputs = input.inputs,
                                             .pass = &pass_,
                                             .storage = take(pass_.bytes(), storage),
                                             .outputs = outputs});
    for (std::size_t i = 0; i < outputs.size() && outcome.ok(); ++i) {
      std::vector<T> raw(pass_.outputs()[i].elements);
      outcome = network_access::program_of(net_)->tracks.system.copy(raw.data(), outputs[i], raw.size() * sizeof(T),
                                                                     stream_of(executor_));
      std::vector<float> values(raw.size());
      std::ranges::transform(raw, values.begin(), [](T value) { return static_cast<float>(to_compute(value)); });
      if (outcome.ok()) outcome = use(i, values);
    }
    return outcome;
  }

  status run_into(const calibration_input<T>& input, host_outputs& outputs) {
    outputs.clear();
    return run(input, [&](std::size_t, std::vector<float>& values) {
      outputs.push_back(std::move(values));
      return status();
    });
  }

  /// Of the last pass.
  [[nodiscard]] std::span<const sparse_level> levels() const { return pass_.levels(); }

 private:
  buffer take(std::size_t bytes, std::shared_ptr<void>& holder) const {
    holder = nullptr;
    holder = args_.allocate(std::max<std::size_t>(bytes, 1));
    return {holder.get(), bytes};
  }

  const Executor& executor_;
  const calibrate_network_args<T>& args_;
  network<T> net_;
  network_pass<T> pass_;
  std::shared_ptr<void> weights_;
};

}  // namespace kernels::detail::sparse_network
