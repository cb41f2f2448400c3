// Activations, as the operators name them and as autograd keeps them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string_view>
#include <vector>

#include <kernels/activation.hpp>

#include "autograd.hpp"

namespace kernels_torch {

constexpr std::array<std::string_view, 5> activation_names = {"none", "relu", "leaky_relu", "silu", "gelu"};

inline kernels::activation activation_named(const char* call, std::string_view name) {
  const auto* found = std::ranges::find(activation_names, name);
  TORCH_CHECK_VALUE(found != activation_names.end(), call, ": activation must be one of ",
                    c10::Join(", ", activation_names), ", but is ", name);
  return static_cast<kernels::activation>(found - activation_names.begin());
}

/// A backward node's constants are integers, so a number is kept as its bits.
inline c10::SymInt as_constant(double value) { return {std::bit_cast<std::int64_t>(value)}; }

inline double number_at(const backward_inputs& in, std::size_t index) {
  return std::bit_cast<double>(in.integer(index));
}

inline c10::SymInt as_constant(kernels::activation kind) { return {static_cast<std::int64_t>(kind)}; }

inline std::string_view activation_at(const backward_inputs& in, std::size_t index) {
  return activation_names.at(in.integer(index));
}

}  // namespace kernels_torch
