// A network with its storage and its weights, for the examples.
#pragma once

#include <cstdio>
#include <span>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/sparse_network.cuh>
#else
#include <kernels/sparse_network.hpp>
#endif

#include "machine.hpp"

namespace example {

template <class Machine, class T>
struct built_network {
  Machine memory;
  kernels::network<T> network;

  /// `weights` lacks only its network.
  built_network(const kernels::network_builder& builder, kernels::load_weights_args<T> weights) {
    kernels::build_network_args<T> args = {.builder = &builder, .network = &network};
    args.storage = memory.buffer(kernels::network_bytes(Machine::executor(), args));
    check(kernels::build_network(Machine::executor(), args));
    weights.network = &network;
    check(kernels::load_weights(Machine::executor(), weights));
  }

  void forward(kernels::network_forward_args<T> input) {
    input.network = &network;
    check(kernels::network_forward(Machine::executor(), input));
  }

  [[nodiscard]] kernels::network_report report() const {
    kernels::network_report found;
    check(kernels::read_network_report(Machine::executor(), {.network = &network, .report = &found}));
    return found;
  }

  /// The values in use, or the whole of a dense output.
  [[nodiscard]] std::vector<T> download(const kernels::network_output<T>& output) const {
    const kernels::network_rows<const T>& rows = output.rows;
    if (output.dense == nullptr)
      return memory.download(rows.features, memory.download(rows.count, 1)[0] * rows.channels);
    return memory.download(output.dense, rows.batches * rows.channels * rows.grid.x * rows.grid.y * rows.grid.z);
  }

  /// Runs the steps one by one. In the whole graph, the later maps are built beside the first convolutions.
  void print_times(const kernels::network_forward_args<T>& input) {
    std::vector<double> seconds;
    for (kernels::network_forward_args<T> one = input; seconds.size() < network.steps().size();) {
      one.only_step = seconds.size();
      seconds.push_back(Machine::seconds([&] { forward(one); }));
    }
    const kernels::network_report rows = report();
    std::printf("%12s %10s  %s\n", "time, us", "rows", "step");
    double sum = 0;
    for (std::size_t i = 0; i < seconds.size(); sum += seconds[i++]) {
      const kernels::network_step& step = network.steps()[i];
      std::printf("%12.1f %10d  %s\n", 1e6 * seconds[i], rows.levels[step.level].rows.count, step.name.c_str());
    }
    std::printf("%12.1f %10s  all the steps in turn\n", 1e6 * sum, "");
    if (Machine::is_gpu) std::printf("%12.1f %10s  whole graph\n", 1e6 * Machine::seconds([&] { forward(input); }), "");
  }
};

}  // namespace example
