// What a built network holds, and the members of `network` and `network_pass` that show it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include <kernels/sparse_network/detail/passes/lay_out.hpp>
#include <kernels/sparse_network/detail/runtime/tracks.hpp>

namespace kernels {
namespace detail::sparse_network {

/// Where the layers' tensors are in a caller's list. A trainer may bind the same list in every step.
struct parameter_places {
  std::vector<named_tensor> tensors = {};
  weight_layout layout = weight_layout::native;
  std::vector<int> found = {};  ///< in the order of weight_source::for_each_tensor
};

template <class T>
struct program {
  std::shared_ptr<const blueprint> plan;
  std::shared_ptr<const binding> bound;
  parameter_places places;  ///< of the last binding
  call_sizes<T> sizes = {};
  track_pool tracks;
  buffer storage = {};
  buffer weights = {};  ///< where load_weights puts them
  bool has_weights = false;

  pass_state<T> pass;  ///< this and the rest are of a network at a capacity
  std::vector<network_output<T>> outputs;
  std::vector<network_step> step_names;
  bool has_input = false, has_run = false;

  /// Lays the forward pass out for `parameters`. Its outputs stay where they are.
  status place(const std::shared_ptr<const binding>& parameters) {
    pass.bound = parameters;
    const status outcome = place_forward(pass, sizes);
    step_names.clear();
    for (const auto& each : pass.forward.list.steps) step_names.push_back({each.label.text(), each.label.level});
    return outcome;
  }

  /// Where load_weights puts an operation's.
  [[nodiscard]] std::byte* weight_of(std::size_t operation) const {
    return static_cast<std::byte*>(weights.data) + plan->vector_part_bytes + plan->operations[operation].weight;
  }

  void require_parameters(checker& check) const {
    if (plan->training) check.require(bound != nullptr, "network", "has no parameters: call bind_parameters");
    check.require(bound != nullptr || has_weights || plan->parameter_bytes() == 0, "network",
                  "has no weights: call load_weights or bind_parameters");
  }
};

struct network_access {
  template <class Network>
  static auto& program_of(Network& net) {
    return net.program_;
  }
  template <class Pass>
  static auto& state_of(Pass& pass) {
    return pass.state_;
  }
};

/// The network of a call, which must have been built for this executor.
template <class Executor, class T>
program<T>* checked_program(checker& check, const char* name, const network<T>* net) {
  check.require(net != nullptr, name, "must not be null");
  if (!check.ok()) return nullptr;
  program<T>* built = network_access::program_of(*net).get();
  check.require(built != nullptr, name, "has not been built");
  if (check.ok()) check.require(built->plan->on_gpu == is_gpu<Executor>, name, "was built by another kind of executor");
  return built;
}

/// The pass of a forward or a backward call: the caller's if the network is exact, and else its own.
template <class T>
pass_state<T>* checked_pass(checker& check, program<T>& net, network_pass<T>* given) {
  if (!net.plan->exact) {
    check.require(given == nullptr, "pass", "is only for a network that was built as exact");
    return &net.pass;
  }
  check.require(given != nullptr, "pass", "is required, since the network was built as exact");
  pass_state<T>* pass = check.ok() ? network_access::state_of(*given).get() : nullptr;
  check.require(pass != nullptr, "pass", "has not been counted: call count_network_rows");
  if (check.ok()) check.require(pass->plan == net.plan, "pass", "was counted for another network");
  return pass;
}

}  // namespace detail::sparse_network

template <class T>
std::span<const network_output<T>> network<T>::outputs() const {
  return program_ ? program_->outputs : std::span<const network_output<T>>();
}

template <class T>
const std::int32_t* network<T>::overflow() const {
  return program_ ? program_->pass.forward.overflow : nullptr;
}

template <class T>
std::span<const network_step> network<T>::steps() const {
  return program_ ? program_->step_names : std::span<const network_step>();
}

template <class T>
std::span<const network_convolution<T>> network<T>::convolutions() const {
  return program_ ? program_->pass.forward.convolutions : std::span<const network_convolution<T>>();
}

template <class T>
std::size_t network_pass<T>::bytes() const {
  return state_ ? state_->memory.bytes[0] : 0;
}

template <class T>
std::size_t network_pass<T>::map_bytes() const {
  return state_ ? state_->memory.bytes[1] : 0;
}

template <class T>
std::span<const network_output<T>> network_pass<T>::outputs() const {
  return state_ ? state_->forward.outputs : std::span<const network_output<T>>();
}

template <class T>
std::span<const sparse_level> network_pass<T>::levels() const {
  return state_ ? state_->shared_levels : std::span<const sparse_level>();
}

template <class T>
std::span<const network_map> network_pass<T>::maps() const {
  return state_ ? state_->shared_maps : std::span<const network_map>();
}

}  // namespace kernels
