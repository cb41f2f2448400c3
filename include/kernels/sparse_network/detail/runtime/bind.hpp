// The body of bind_parameters: finds each operation's tensors among the caller's, and checks them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/runtime/array_list.hpp>
#include <kernels/sparse_network/detail/runtime/program.hpp>
#include <kernels/sparse_network/training_args.hpp>

namespace kernels {
namespace detail::sparse_network {

/// Searches by name only if the list has other names, types or shapes than the last.
inline status find_places(const blueprint& plan, std::span<const network_parameter> parameters, weight_layout layout,
                          parameter_places& known) {
  const auto is_alike = [](const network_parameter& given, const named_tensor& last) {
    return given.name == last.name && given.type == last.type && given.shape == last.shape && given.value != nullptr;
  };
  if (!known.found.empty() && layout == known.layout && std::ranges::equal(parameters, known.tensors, is_alike))
    return {};
  parameter_places made = {.layout = layout};
  for (const network_parameter& each : parameters)
    made.tensors.push_back({each.name, each.type, each.shape, each.value});
  const weight_reader reader(made.tensors, layout);
  if (const status outcome = reader.check(plan.sources); !outcome.ok()) return outcome;
  for (const weight_source& source : plan.sources) {
    source.for_each_tensor(layout, [&](const std::string& name, const auto&, bool) {
      const named_tensor* found = reader.find(name);
      made.found.push_back(found != nullptr ? static_cast<int>(found - made.tensors.data()) : none);
    });
  }
  known = std::move(made);
  return {};
}

template <class T>
class binder {
 public:
  binder(checker& check, const program<T>& net, const bind_parameters_args<T>& args)
      : check_(check),
        net_(net),
        plan_(*net.plan),
        args_(args),
        uses_(args.parameters.size()),
        named_norms_(args.norms.size()) {}

  status bind(binding& made) {
    check_modes();
    made = binding{.layout = args_.layout, .input_gradients = args_.input_gradients};
    for (const weight_source& source : plan_.sources) made.operations.push_back(bind_operation(source));
    made.defers_gradients = std::ranges::any_of(args_.parameters, &network_parameter::defers_gradient);
    made.targets = static_cast<int>(targets_.size());
    for (std::size_t i = 0; i < named_norms_.size(); ++i) {
      if (!named_norms_[i]) fail("norms", args_.norms[i].name, "is not a BatchNorm that runs, or is named twice");
    }
    check_arrays();
    return check_.result();
  }

 private:
  enum class use : std::uint8_t { unused, fixed_statistic, parameter, updated_statistic };

  void fail(const char* list, const std::string& name, const char* rule) {
    check_.fail(errc::invalid_argument, list, ("has " + in_quotes(name) + ", which ").c_str(), rule);
  }

  void check_mode(norm_statistics statistics, double momentum) {
    check_.enumerator("statistics", statistics, norm_statistics::running);
    check_.require(plan_.training || statistics == norm_statistics::running, "statistics",
                   "of the batch need a network that was built for training");
    check_.not_negative("momentum", momentum);
    check_.require(momentum <= 1, "momentum", "must be at most 1");
  }

  void check_modes() {
    check_.require(plan_.training || !args_.input_gradients, "input_gradients",
                   "need a network that was built for training");
    check_mode(args_.statistics.value_or(norm_statistics::running), args_.momentum);
    for (std::int64_t i = 0; i < std::ssize(args_.norms); ++i)
      check_.item("norms", i, [&] { check_mode(args_.norms[i].statistics, args_.norms[i].momentum); });
  }

  /// One that is deferred gets an address of its own, which is never used.
  [[nodiscard]] void* gradient_of(std::size_t index) const {
    const network_parameter& given = args_.parameters[index];
    return given.defers_gradient ? moved(nowhere(), static_cast<std::int64_t>(index)) : given.gradient;
  }

  bound_tensor next_tensor(use kind = use::parameter) {
    const int index = net_.places.found[taken_++];
    if (index == none) return {};
    const network_parameter& given = args_.parameters[index];
    uses_[index] = std::max(uses_[index], kind);
    bound_tensor made = {given.value, gradient_of(index), given.type == tensor_type_of<compute_t<T>>};
    made.order = given.order;
    check_.item("parameters", index, [&] { check_.enumerator("order", given.order, weight_order::taps_reversed); });
    if (!made.wide && given.type != tensor_type_of<T>)
      fail("parameters", given.name, "must be of the network's type, or float32 beside a 16-bit one");
    if (void* written = kind == use::updated_statistic ? given.value : made.gradient)
      made.target = targets_.try_emplace(written, static_cast<int>(targets_.size())).first->second;
    return made;
  }

  bound_operation bind_operation(const weight_source& source) {
    bound_operation made;
    if (!source.name.empty()) {
      made.weight = next_tensor();
      made.bias = next_tensor();
      const auto theirs = source.steps_in(args_.layout), ours = source.steps_in(weight_layout::native);
      const bool in_order = made.weight.order == weight_order::of_layout && theirs[0] == ours[0] &&
                            theirs[2] == ours[2] && (theirs[1] == ours[1] || source.taps == 1);
      made.stages_gradient = made.weight.gradient != nullptr && (!made.weight.wide || !in_order || source.padding > 0);
      made.reads_in_place = plan_.exact && !plan_.training && in_order && source.padding == 0 &&
                            made.weight.wide == std::is_same_v<T, compute_t<T>> &&
                            is_aligned(made.weight.value, vector_bytes);
    }
    for (const affine_source& affine : source.affines) {
      bound_affine& own = made.affines.emplace_back(bound_affine{next_tensor(), next_tensor()});
      if (!affine.eps) continue;
      own.of_batch = plan_.training && args_.statistics != norm_statistics::running;
      own.momentum = args_.momentum;
      if (const auto mode = std::ranges::find(args_.norms, affine.name, &norm_mode::name); mode != args_.norms.end()) {
        named_norms_[mode - args_.norms.begin()] = true;
        own.of_batch = mode->statistics == norm_statistics::batch;
        own.momentum = mode->momentum;
      }
      const use kind = own.of_batch ? use::updated_statistic : use::fixed_statistic;
      own.mean = next_tensor(kind);
      own.variance = next_tensor(kind);
    }
    return made;
  }

  /// Tied tensors have the same arrays under two names.
  void check_arrays() {
    array_list arrays(check_);
    arrays.add_storage("network", net_.storage, net_.storage.bytes);
    std::unordered_map<const void*, const network_parameter*> values, gradients;
    for (std::int64_t i = 0; i < std::ssize(uses_); ++i) {
      const network_parameter& given = args_.parameters[i];
      if (gradient_of(i) != nullptr && (uses_[i] != use::parameter || !plan_.training)) {
        fail("parameters", given.name,
             !plan_.training           ? "has a gradient, but the network was not built for training"
             : uses_[i] == use::unused ? "has a gradient, but no layer that runs reads it"
                                       : "is a running statistic, and has no gradient");
      }
      if (uses_[i] == use::unused) continue;
      const auto add = [&](auto& seen, const char* field, const void* data, bool written) {
        const auto [first, is_new] = seen.try_emplace(data, &given);
        if (!is_new && first->second->type == given.type && first->second->shape == given.shape) return;
        arrays.add({"parameters", i, field}, data,
                   std::accumulate(given.shape.begin(), given.shape.end(), std::int64_t{1}, std::multiplies()),
                   given.type == tensor_type_of<T> ? sizeof(T) : sizeof(compute_t<T>), written);
      };
      add(values, "value", given.value, uses_[i] == use::updated_statistic);
      if (given.gradient != nullptr) add(gradients, "gradient", given.gradient, true);
    }
    arrays.check_overlaps();
  }

  checker& check_;
  const program<T>& net_;
  const blueprint& plan_;
  const bind_parameters_args<T>& args_;
  std::size_t taken_ = 0;  ///< of the places
  std::vector<use> uses_;  ///< of each of the caller's tensors
  std::vector<bool> named_norms_;
  std::unordered_map<const void*, int> targets_;
};

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static status bind_parameters(const Executor& /*executor*/, const bind_parameters_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("bind_parameters");
  program<T>* net = checked_program<Executor>(check, "network", args.network);
  check.enumerator("layout", args.layout, weight_layout::pytorch);
  if (check.ok()) check.require(!net->plan->has_codes(), "network", "has layers in 8 bits: call load_weights");
  if (!check.ok()) return check.result();
  if (const status found = find_places(*net->plan, args.parameters, args.layout, net->places); !found.ok())
    return {found.code(), "parameters", {check.call(), ": ", found.message()}};
  auto made = std::make_shared<binding>();
  if (const status outcome = binder<T>(check, *net, args).bind(*made); !outcome.ok()) return outcome;
  net->bound = std::move(made);
  net->has_weights = false;
  return net->plan->exact ? status() : about(check.call(), net->place(net->bound));
}

}  // namespace kernels
