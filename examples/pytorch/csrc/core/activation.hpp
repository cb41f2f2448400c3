// Activations, as the operators name them.
#pragma once

#include "autograd.hpp"

namespace kernels_torch {

constexpr std::array<text_view, 5> activation_names = {"none", "relu", "leaky_relu", "silu", "gelu"};

inline kernels::activation activation_named(const char* call, text_view name) {
  const auto* found = std::ranges::find(activation_names, name);
  TORCH_CHECK_VALUE(found != activation_names.end(), call, ": activation must be one of ",
                    c10::Join(", ", activation_names), ", but is ", name);
  return static_cast<kernels::activation>(found - activation_names.begin());
}

}  // namespace kernels_torch
