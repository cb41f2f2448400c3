// Gradients, in C++: a Python autograd function would take longer than a small kernel.
//
// The graph's nodes are built as PyTorch builds those of its own operators, and not with torch::autograd::Function,
// which torch.func refuses.
#pragma once

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "saved_state.hpp"
#include "versions.hpp"

#if KERNELS_TORCH_HAS_COMPILED_AUTOGRAD
#include <torch/csrc/dynamo/compiled_autograd.h>
#endif

namespace kernels_torch {

/// What a backward pass gets beside its saved state. A result that the loss does not depend on has an absent gradient.
struct backward_inputs {
  const tensors& d_results;
  const std::vector<bool>& wanted;  ///< for each differentiable input

  template <std::size_t N>
  [[nodiscard]] std::array<bool, N> wanted_from(std::size_t first = 0) const {
    std::array<bool, N> flags{};
    std::copy_n(wanted.begin() + static_cast<std::ptrdiff_t>(first), N, flags.begin());
    return flags;
  }
};

/// Returns the wanted gradients alone, in order.
using backward_function = tensors (*)(flat_state, const backward_inputs&);

class backward_node : public torch::autograd::TraceableFunction {
 public:
  backward_node(const char* name, backward_function function, flat_state state)
      : name_(name), function_(function), constants_(std::move(state.numbers)) {
    saved_.reserve(state.saved.size());
    for (const at::Tensor& tensor : state.saved) {
      // Autograd cannot save what inference mode made, such as a map from a validation pass.
      const bool copy = tensor.defined() && tensor.is_inference() && !tensor.is_floating_point();
      saved_.emplace_back(copy ? tensor.clone() : tensor, false);
    }
  }

  std::string name() const override { return std::string("kernels_torch::") + name_ + "_backward"; }

  tensors apply(tensors&& d_results) override {
    const std::scoped_lock lock(mutex_);
    return gradients(function_, {unpacked(), constants_}, {d_results, wanted()});
  }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (auto& tensor : saved_) tensor.reset_data();
  }

#if KERNELS_TORCH_HAS_COMPILED_AUTOGRAD
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs& args) const override {
    args.collect(name());
    args.collect(saved_, false);
    args.collect(constants_);
  }

  tensors apply_with_saved(const tensors& d_results, torch::dynamo::autograd::SwapSavedVariables& swap) override {
    using namespace torch::dynamo::autograd;
    swap.before(saved_);
    swap.before(constants_);
    PackedArgs packed;
    packed.pack(unpacked());
    packed.pack(constants_);
    packed.pack(wanted());
    const auto replay = [function = function_](const tensors& d, const std::vector<c10::IValue>& values) {
      PackedArgs given(values);
      flat_state state = {given.unpack<tensors>(), given.unpack<std::vector<c10::SymInt>>()};
      return gradients(function, std::move(state), {d, given.unpack<std::vector<bool>>()});
    };
    const auto& compiler = getPyCompilerInterface();
    const std::string bound = compiler->bind_function(
        swap.get_py_compiler(), std::string(name_) + "_backward", replay,
        {IValuePacker<tensors>::packed_type(), IValuePacker<std::vector<c10::SymInt>>::packed_type(),
         IValuePacker<std::vector<bool>>::packed_type()},
        true);
    tensors results =
        compiler->call_function(swap.get_py_compiler(), "apply_functional", bound, d_results, std::move(packed).vec(),
                                IValuePacker<std::vector<std::optional<torch::autograd::InputMetadata>>>::pack(
                                    get_input_metadata(next_edges())));
    swap.after(saved_);
    swap.after(constants_);
    return results;
  }
#endif

 private:
  static tensors gradients(backward_function function, flat_state state, const backward_inputs& inputs) {
    tensors all(inputs.wanted.size());
    if (std::ranges::none_of(inputs.d_results, [](const at::Tensor& d) { return d.defined(); })) return all;
    tensors found = function(std::move(state), inputs);
    for (std::size_t i = 0, next = 0; i < all.size(); ++i) {
      if (inputs.wanted[i]) all[i] = std::move(found.at(next++));
    }
    return all;
  }

  [[nodiscard]] tensors unpacked() const {
    tensors all;
    all.reserve(saved_.size());
    for (const auto& tensor : saved_) all.push_back(tensor.unpack());
    return all;
  }

  [[nodiscard]] std::vector<bool> wanted() const {
    std::vector<bool> flags(num_outputs());
    for (std::size_t i = 0; i < flags.size(); ++i) flags[i] = task_should_compute_output(i);
    return flags;
  }

  const char* name_;
  backward_function function_;
  std::vector<torch::autograd::SavedVariable> saved_;
  std::vector<c10::SymInt> constants_;
};

inline void refuse_forward_mode(std::string_view name, const at::Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(!tensor.defined() || !tensor._fw_grad(0).defined(), name,
                              ": forward-mode derivatives, such as torch.func.jvp, are not supported");
}

/// Returns forward(), which calls the operator again, unseen by autograd.
template <class Forward>
auto untracked(const char* name, at::TensorList inputs, const Forward& forward) {
  for (const at::Tensor& input : inputs) refuse_forward_mode(name, input);
  const at::AutoDispatchBelowADInplaceOrView below;
  return forward();
}

/// If one of `inputs` needs a gradient, makes `results` lead to `state.gradients(backward_inputs)`.
template <class State>
void lead_to(const char* name, at::TensorList inputs, State state, const tensors& results) {
  if (!torch::autograd::compute_requires_grad(inputs)) return;
  flat_state flat;
  flat.exchange(state);
  const auto backward = [](flat_state lists, const backward_inputs& in) -> tensors {
    State restored = {};
    lists.restores = true;
    lists.exchange(restored);
    return restored.gradients(in);
  };
  const auto node = own_node<decltype(torch::autograd::Edge::function)>(
      std::make_unique<backward_node>(name, backward, std::move(flat)));
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  torch::autograd::set_history(results, node);
}

/// One of our operators, to be called through the dispatcher so that tracing sees it.
template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name) {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow((std::string("kernels_torch::") + name).c_str(), "")
      .typed<Signature>();
}

/// For an operator without a gradient, such as a backward one. Asking for it then raises an error.
inline torch::CppFunction no_gradient() { return torch::autograd::autogradNotImplementedFallback(); }

/// For an operator that takes only integer tensors, which autograd need not look at.
inline torch::CppFunction of_integers() { return torch::CppFunction::makeFallthrough(); }

inline void call_untracked(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  for (const c10::IValue& argument : torch::jit::last(stack, op.schema().arguments().size())) {
    if (argument.isTensor()) refuse_forward_mode(op.schema().name(), argument.toTensor());
    if (!argument.isTensorList()) continue;
    for (const c10::IValue& item : argument.toListRef()) refuse_forward_mode(op.schema().name(), item.toTensor());
  }
  const at::AutoDispatchBelowAutograd below;
  op.callBoxed(stack);
}

/// For an operator that only writes its arguments. Autograd passes over it, as under torch.no_grad.
inline torch::CppFunction in_place() { return torch::CppFunction::makeFromBoxedFunction<call_untracked>(); }

/// Registers an operator for both devices. Autograd calls `with_gradient` in its place.
template <class Function, class Gradient = torch::CppFunction>
void define(torch::Library& library, const char* name, const char* signature, Function* function,
            Gradient with_gradient = no_gradient(), std::vector<at::Tag> tags = {}) {
  tags.insert(tags.end(), {at::Tag::pt2_compliant_tag, keeps_strides});
  library.def((std::string(name) + signature).c_str(), std::as_const(tags));
  library.impl(name, c10::DispatchKey::CPU, function);
  library.impl(name, c10::DispatchKey::CUDA, function);
  library.impl(name, c10::DispatchKey::Autograd, std::move(with_gradient));
}

}  // namespace kernels_torch
