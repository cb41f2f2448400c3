// The maps of a sparse network, for the examples. Sizes are capacities: the counts stay in the executor's memory, so
// the steps can be captured once and replayed for any input.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/sparse_conv.cuh>
#else
#include <kernels/sparse_conv.hpp>
#endif

#include "machine.hpp"

namespace example {

/// The voxels of one resolution, in one batch.
struct level {
  std::int64_t capacity = 0;
  const std::int32_t* count = nullptr;
  const std::int32_t* coords = nullptr;
  kernels::size3 grid = {};
};

struct level_map {
  level in, out;
  std::int64_t taps = 0;
  std::int32_t* neighbors = nullptr;
  const kernels::produced_rows* produced = nullptr;  ///< of a strided map
  kernels::sparse_conv_plan plan = {};               ///< set when its step runs
};

/// Collects a network's calls, each with its memory, to be run in order.
template <class Machine>
class step_list {
 public:
  struct step {
    std::string name;
    std::function<void()> run;
  };
  std::vector<step> steps;

  explicit step_list(Machine& machine) : machine_(machine) {}

  void run() const {
    for (const step& next : steps) next.run();
  }

  template <class Args>
  void add(const std::string& name, const Args& args) {
    steps.push_back({name, [=, executor = executor_for(machine_, args)] { check(kernels::run(executor, args)); }});
  }

  const level_map& submanifold_map(const level& sites) {
    level_map& map = new_map(sites, sites, 27);
    add("neighbour map",
        kernels::neighbor_map_args{
            .rows = sites.capacity, .coords = sites.coords, .neighbors = map.neighbors, .row_count = sites.count});
    return planned(map);
  }

  const level_map& strided_map(const level& in, const kernels::conv_window& window, std::int64_t capacity) {
    auto* coords = machine_.template allocate<std::int32_t>(capacity * 4);
    auto* produced = machine_.template allocate<kernels::produced_rows>(1);
    level_map& map = new_map(in, {capacity, &produced->count, coords, kernels::output_grid(in.grid, window)},
                             window.kernel.x * window.kernel.y * window.kernel.z);
    map.produced = produced;
    add("strided map", kernels::strided_map_args{.in_rows = in.capacity,
                                                 .in_coords = in.coords,
                                                 .batches = 1,
                                                 .grid = in.grid,
                                                 .window = window,
                                                 .out_capacity = capacity,
                                                 .out_coords = coords,
                                                 .neighbors = map.neighbors,
                                                 .produced = produced,
                                                 .in_count = in.count});
    return planned(map);
  }

  /// Back onto the inputs of `onward`.
  const level_map& inverse_map(const level_map& onward) {
    level_map& map = new_map(onward.out, onward.in, onward.taps);
    add("inverse map", kernels::transpose_map_args{.in_rows = onward.in.capacity,
                                                   .out_rows = onward.out.capacity,
                                                   .taps = onward.taps,
                                                   .neighbors = onward.neighbors,
                                                   .transposed = map.neighbors,
                                                   .in_count = onward.in.count,
                                                   .out_count = onward.out.count});
    return planned(map);
  }

  /// `layer` gives the channels, parameters, input and epilogue. Returns the output.
  template <class T>
  T* convolution(const level_map& map, kernels::sparse_conv_forward_args<T> layer) {
    layer.in_rows = map.in.capacity;
    layer.out_rows = map.out.capacity;
    layer.taps = map.taps;
    layer.neighbors = map.neighbors;
    layer.output = machine_.upload(std::vector<T>(layer.out_rows * layer.out_channels));
    layer.plan = &map.plan;
    layer.out_count = map.out.count;
    std::string name = "conv ";
    name.append(std::to_string(layer.in_channels)).append(" to ").append(std::to_string(layer.out_channels));
    add(name, layer);
    return layer.output;
  }

 private:
  level_map& new_map(const level& in, const level& out, std::int64_t taps) {
    maps_.push_back({in, out, taps, machine_.template allocate<std::int32_t>(out.capacity * taps)});
    return maps_.back();
  }

  const level_map& planned(level_map& map) {
    kernels::sparse_conv_plan_args plan = {.rows = map.out.capacity,
                                           .taps = map.taps,
                                           .neighbors = map.neighbors,
                                           .plan = &map.plan,
                                           .row_count = map.out.count};
    plan.storage = machine_.buffer(kernels::plan_bytes(Machine::executor(), plan));
    add("plan", plan);
    return map;
  }

  Machine& machine_;
  std::deque<level_map> maps_;  // which never moves them
};

}  // namespace example
