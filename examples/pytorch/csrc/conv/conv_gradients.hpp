// The convolution's node in the autograd graph, for the plain operator and the fused one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "../core/autograd.hpp"

namespace kernels_torch {

using conv_signature = at::Tensor(const at::Tensor&, const at::Tensor&, const optional_tensor&, const at::Tensor&,
                                  const optional_tensor&, std::optional<bool>, bool, at::IntArrayRef, std::int64_t);

/// Appends the convolution's constants to a node's own. `weight` is the caller's, before any rounding.
inline std::vector<c10::SymInt> with_conv_constants(std::vector<c10::SymInt> constants, const at::Tensor& feats,
                                                    const at::Tensor& weight, std::optional<bool> tf32,
                                                    bool private_map, at::IntArrayRef window, std::int64_t groups) {
  const bool float_gradients = feats.element_size() == 2 && weight.element_size() > 2;
  constants.insert(constants.end(), {tf32 ? int{*tf32} : 2, float_gradients, private_map, groups});
  constants.insert(constants.end(), window.begin(), window.end());
  return constants;
}

/// For a node whose inputs start with the features, weight and bias, whose saved tensors start with the features,
/// weight, map and plan, and which has `own` constants before those above.
inline tensors conv_gradients(const backward_inputs& in, const at::Tensor& d_sum, std::size_t own) {
  static const auto backward = find_operator<tensors(
      const at::Tensor&, const at::Tensor&, const at::Tensor&, const at::Tensor&, const optional_tensor&,
      std::array<bool, 3>, std::optional<bool>, bool, bool, at::IntArrayRef, std::int64_t)>("sparse_conv_backward");
  static constexpr std::array<std::optional<bool>, 3> tf32_choices = {false, true, std::nullopt};
  return backward.call(d_sum, in.saved[0], in.saved[1], in.saved[2], if_present(in.saved[3]), in.wanted_from<3>(),
                       tf32_choices.at(in.integer(own)), in.flag(own + 1), in.flag(own + 2),
                       C10_AS_INTARRAYREF_SLOW(c10::SymIntArrayRef(in.constants).slice(own + 4)), in.integer(own + 3));
}

}  // namespace kernels_torch
