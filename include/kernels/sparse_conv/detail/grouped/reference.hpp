// Grouped convolution on the CPU. The convolution's references take a number of groups.
#pragma once

#include <kernels/sparse_conv/detail/backward/reference.hpp>
#include <kernels/sparse_conv/detail/forward/reference.hpp>
#include <kernels/sparse_conv/detail/grouped/validate.hpp>

namespace kernels {

template <element T>
status grouped_conv_forward(cpu_reference, const grouped_conv_forward_args<T>& args) {
  const auto check = detail::sparse_conv::validate_grouped(args, detail::built_storage::owner::host);
  if (check.ok()) detail::sparse_conv::reference_forward(args.layer, args.groups, no_epilogue{});
  return check.result();
}

template <element T, gradient_of<T> W>
status grouped_conv_backward(cpu_reference, const grouped_conv_backward_args<T, W>& args) {
  auto check = detail::sparse_conv::validate_grouped(args, detail::built_storage::owner::host);
  if (check.ok()) detail::sparse_conv::reference_backward(check, args.layer, args.groups);
  return check.result();
}

}  // namespace kernels
