// What a built network holds: its calls with all their arguments, and the order among their streams.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include <kernels/neighbor_map.hpp>
#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_network/args.hpp>
#include <kernels/sparse_network/detail/runtime/glue/args.hpp>
#include <kernels/sparse_network/detail/runtime/weights.hpp>
#include <kernels/sparse_norm.hpp>

namespace kernels::detail::sparse_network {

struct custom_step {
  std::function<status(const custom_call&)> run;
  std::vector<network_rows<const void>> inputs;
  network_rows<void> output;
};

/// A track is a stream with a workspace. Track 0 is the executor's stream.
struct track {
  buffer workspace = {};
  std::shared_ptr<CUstream_st> stream = {};
};

template <class T>
struct step {
  std::variant<admit_args<T>, voxelize_args<T>, check_coordinates_args, neighbor_map_args, strided_map_args,
               transpose_map_args, sparse_conv_plan_args, sparse_conv_forward_args<T>, grouped_conv_forward_args<T>,
               layer_norm_forward_args<T, compute_t<T>>, sparse_pool_forward_args<T>, epilogue_args<T>,
               sparse_to_dense_args<T>, overflow_args, custom_step>
      call;
  int track = 0;
  std::vector<int> waits = {};            ///< earlier steps, on other tracks
  std::shared_ptr<CUevent_st> done = {};  ///< if a later step waits for this one
};

/// Where an operation's parameters are, in bytes from the first one's. This does not depend on capacities.
struct weight_place {
  std::size_t weight = 0, scale = 0, shift = 0;
};

template <class T>
struct program {
  bool on_gpu = false, takes_points = false, has_weights = false, has_input = false, has_run = false;
  runtime system = {};
  buffer storage = {};
  std::int64_t in_channels = 0;

  std::vector<step<T>> steps;
  std::int64_t input_steps = 0;  ///< the first ones, which make up network_part::input
  std::vector<network_step> step_names;
  std::vector<track> tracks;
  std::deque<sparse_conv_plan> plans;  ///< which never moves them

  std::vector<weight_source> sources;
  std::vector<weight_place> places;  ///< of each source
  buffer weights = {};

  std::vector<level_report> levels;   ///< without their rows
  produced_rows* produced = nullptr;  ///< [levels]
  std::int32_t* overflow = nullptr;
  std::vector<network_output<T>> outputs;
  std::vector<network_convolution<T>> convolutions;
};

struct network_access {
  template <class T>
  static auto& program_of(const network<T>& net) {
    return net.program_;
  }
  template <class T>
  static void assign(network<T>& net, std::unique_ptr<program<T>> made) {
    net.program_ = std::move(made);
  }
};

template <class Executor>
inline constexpr bool is_gpu = !std::is_same_v<Executor, cpu_reference>;

template <class Executor>
CUstream_st* stream_of([[maybe_unused]] const Executor& executor) {
  if constexpr (is_gpu<Executor>) {
    return executor.stream;
  } else {
    return nullptr;
  }
}

/// The network of a call, which must have been built for this executor.
template <class Executor, class T>
program<T>* checked_program(checker& check, const char* name, const network<T>* net) {
  check.require(net != nullptr, name, "must not be null");
  if (!check.ok()) return nullptr;
  program<T>* built = network_access::program_of(*net).get();
  check.require(built != nullptr, name, "has not been built");
  if (check.ok()) check.require(built->on_gpu == is_gpu<Executor>, name, "was built by another kind of executor");
  return built;
}

}  // namespace kernels::detail::sparse_network
