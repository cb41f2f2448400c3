// Where a network's parameters are in the caller's memory, and what follows from that for a pass.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include <kernels/sparse_network/detail/passes/blueprint.hpp>
#include <kernels/sparse_network/detail/passes/memory.hpp>
#include <kernels/sparse_network/training_args.hpp>

namespace kernels::detail::sparse_network {

/// It does not exist if it has no value.
struct bound_tensor {
  void *value = nullptr, *gradient = nullptr;
  bool wide = true;   ///< of compute_t<T>, and not of T
  int target = none;  ///< numbers the array that is written: the gradient, or a running statistic. Layers may share one
  weight_order order = weight_order::of_layout;
};

struct bound_affine {
  bound_tensor gamma = {}, beta = {}, mean = {}, variance = {};
  bool of_batch = false;
  double momentum = 0;
};

/// It follows a weight_source.
struct bound_operation {
  bound_tensor weight = {}, bias = {};
  std::vector<bound_affine> affines = {};
  bool stages_gradient = false;  ///< the weight's is not as the kernel writes it
  bool reads_in_place = false;   ///< the weight is as the kernel reads it, and no backward pass needs a copy

  /// Calls use(tensor, slot of its gradient) for the vectors that can have one. In training, they have a slot each.
  template <class Use>
  void for_each_vector(Use use) const {
    use(bias, vector_slot::d_shift);
    for (const bound_affine& affine : affines) {
      use(affine.gamma, vector_slot::d_scale);
      use(affine.beta, vector_slot::d_shift);
    }
  }

  [[nodiscard]] bool has_gradients() const {
    bool any = weight.gradient != nullptr;
    for_each_vector([&](const bound_tensor& tensor, vector_slot) { any = any || tensor.gradient != nullptr; });
    return any;
  }
};

struct binding {
  weight_layout layout = weight_layout::native;
  bool input_gradients = false;
  bool defers_gradients = false;
  int targets = 0;
  std::vector<bound_operation> operations = {};

  /// By node: whether the backward pass finds its gradient. wanted(index) says whether it does so for an input.
  template <class Wanted>
  [[nodiscard]] std::vector<bool> needed_gradients(const blueprint& plan, Wanted wanted) const {
    std::vector<bool> needed(plan.net.nodes.size());
    for (int i = 0; i < std::ssize(plan.inputs); ++i) needed[plan.inputs[i]] = wanted(i);
    for (const planned_operation& launch : plan.operations) {
      bool any = needed[launch.result] || operations[launch.index].has_gradients() ||
                 plan.net.nodes[launch.result].backward != nullptr;
      launch.for_each_operand([&](int operand) { any = any || needed[operand]; });
      needed[launch.result] = any && plan.training;
    }
    return needed;
  }

  /// Whether the memory of a pass that was measured with this serves for the parameters' gradients of `later`.
  [[nodiscard]] bool covers_gradients(const binding& later) const {
    return std::ranges::equal(demands(), later.demands(), std::greater_equal());
  }

  [[nodiscard]] bool has_modes_of(const binding& other) const {
    return input_gradients == other.input_gradients &&
           std::ranges::equal(operations, other.operations, [](const auto& mine, const auto& theirs) {
             return std::ranges::equal(mine.affines, theirs.affines, {}, &bound_affine::of_batch,
                                       &bound_affine::of_batch);
           });
  }

 private:
  [[nodiscard]] std::vector<bool> demands() const {
    std::vector<bool> all;
    for (const bound_operation& each : operations) {
      all.insert(all.end(), {each.weight.gradient != nullptr, each.stages_gradient, !each.reads_in_place});
      each.for_each_vector([&](const bound_tensor& tensor, vector_slot) { all.push_back(tensor.gradient != nullptr); });
    }
    return all;
  }
};

/// No binding needs memory that this one does not. A network at a capacity is sized for it.
inline binding most_demanding_binding(const blueprint& plan) {
  binding made = {.input_gradients = true};
  const auto tensor = [&](bool exists) {
    return exists ? bound_tensor{nowhere(), nowhere(), true, made.targets++} : bound_tensor{};
  };
  for (const weight_source& source : plan.sources) {
    const bool multiplies = source.weights() > 0;
    bound_operation each = {tensor(multiplies), tensor(multiplies && source.has_shift()), {}, multiplies};
    for (const affine_source& affine : source.affines) {
      const bool is_norm = affine.eps.has_value();
      each.affines.push_back({tensor(true), tensor(true), tensor(is_norm), tensor(is_norm), is_norm});
    }
    made.operations.push_back(each);
  }
  return made;
}

}  // namespace kernels::detail::sparse_network
