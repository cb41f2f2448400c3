// The body of network_backward. Its steps are laid out for each call, since they depend on which gradients it is given.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/sparse_network/detail/runtime/forward.hpp>
#include <kernels/sparse_network/training_args.hpp>

namespace kernels {
namespace detail::sparse_network {

template <class T>
void check_gradients(checker& check, const pass_state<T>& pass, const network_backward_args<T>& args) {
  const blueprint& plan = *pass.plan;
  array_list arrays(check);
  check_length(check, "d_outputs", args.d_outputs.size(), plan.outputs.size());
  if (!args.d_inputs.empty()) check_length(check, "d_inputs", args.d_inputs.size(), plan.inputs.size());
  for (std::int64_t i = 0; i < std::ssize(args.d_outputs) && check.ok(); ++i) {
    const network_output<T>& output = pass.forward.outputs[i];
    arrays.require(is_aligned(args.d_outputs[i], vector_bytes), {"d_outputs", i}, "must be aligned to 16 bytes");
    if (plan.exact) arrays.add({"outputs", i}, output.data(), output.elements);
    if (args.d_outputs[i] != output.data()) arrays.add_optional({"d_outputs", i}, args.d_outputs[i], output.elements);
  }
  for (std::int64_t i = 0; i < std::ssize(args.d_inputs) && check.ok(); ++i) {
    const node& input = plan.net.nodes[plan.inputs[i]];
    arrays.require(args.d_inputs[i] == nullptr || pass.bound->input_gradients, {"d_inputs", i},
                   "needs a forward pass after bind_parameters with input_gradients");
    arrays.add_optional({"d_inputs", i}, args.d_inputs[i], pass.input_rows[input.level] * input.channels);
  }
  const std::size_t bytes = pass.memory.bytes[0], map_bytes = pass.memory.bytes[1];
  arrays.add_storage(plan.exact ? "storage" : "network", buffer{pass.at.storage, bytes}, bytes);
  arrays.add_storage("map_storage", buffer{pass.at.map_storage, map_bytes}, map_bytes);
  if (args.scratch.bytes > 0) arrays.add_storage("scratch", args.scratch, bytes);
  arrays.check_overlaps();
}

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static status network_backward(const Executor& executor, const network_backward_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("network_backward");
  program<T>* net = checked_program<Executor>(check, "network", args.network);
  if (!check.ok()) return check.result();
  check.require(net->plan->training, "network", "was not built for training");
  pass_state<T>* pass = checked_pass(check, *net, args.pass);
  if (!check.ok()) return check.result();
  const char* subject = net->plan->exact ? "pass" : "network";
  check.require(pass->awaits_backward, subject, "has no forward pass that waits for its backward pass");
  if (!check.ok()) return check.result();
  check.require(net->bound == pass->bound || pass->bound->covers_gradients(*net->bound), subject,
                "ran forward for fewer or other gradients than are bound now");
  check.require(!net->bound->defers_gradients, "network", "has gradients that are deferred: bind their places first");
  check_gradients(check, *pass, args);
  if (!check.ok()) return check.result();

  void* scratch = args.scratch.bytes > 0 ? args.scratch.data : nullptr;
  step_list<backward_call<T>> list;
  status outcome = place_backward(*pass, net->sizes, {net->bound.get(), args.d_outputs, args.d_inputs, args.accumulate},
                                  scratch, list);
  if (!outcome.ok()) return about(check.call(), outcome);
  pass->awaits_backward = scratch != nullptr;
  outcome = net->tracks.template run<Executor>(list, given_input<T>{}, stream_of(executor), 0, std::ssize(list.steps));
  return about(check.call(), outcome);
}

}  // namespace kernels
