// The two times that a pass is laid out: to measure it, and to give its steps their addresses.
#pragma once

#include <vector>

#include <kernels/sparse_network/detail/passes/backward_steps.hpp>
#include <kernels/sparse_network/detail/passes/forward_steps.hpp>

namespace kernels::detail::sparse_network {

/// Sets pass.memory. In training it makes room for a gradient of every output, and of every input that may need one.
template <class T>
void measure(pass_state<T>& pass, const call_sizes<T>& sizes) {
  pass.memory = memory_plan{.maps_apart = pass.shares_maps};
  pass.forward = forward_layout<T>{};
  pass_arrays<T> arrays(pass, pass_memory(pass.memory));
  forward_steps<T>(arrays, sizes).add_all();
  if (pass.plan->training) {
    const std::vector<const T*> d_outputs(pass.plan->outputs.size(), nowhere<T>());
    const std::vector<T*> d_inputs(pass.plan->inputs.size(), nowhere<T>());
    step_list<backward_call<T>> unused;
    backward_steps<T>(arrays, sizes, {pass.bound.get(), d_outputs, d_inputs, false}, unused).add_all();
  }
  pass.memory.pack();
}

/// Sets pass.forward, at the addresses in pass.at.
template <class T>
status place_forward(pass_state<T>& pass, const call_sizes<T>& sizes) {
  pass.forward = forward_layout<T>{};
  pass.awaits_backward = false;
  pass_arrays<T> arrays(pass, pass_memory(pass.memory, pass.at));
  forward_steps<T>(arrays, sizes).add_all();
  return arrays.memory.result();
}

/// `scratch` may be null.
template <class T>
status place_backward(pass_state<T>& pass, const call_sizes<T>& sizes, const backward_request<T>& request,
                      void* scratch, step_list<backward_call<T>>& list) {
  pass_addresses at = pass.at;
  at.scratch = scratch;
  at.scratch_time = pass.plan->closing_time() + 1;
  pass_arrays<T> arrays(pass, pass_memory(pass.memory, at));
  backward_steps<T> steps(arrays, sizes, request, list);
  steps.add_all();
  return steps.result().ok() ? arrays.memory.result() : steps.result();
}

}  // namespace kernels::detail::sparse_network
