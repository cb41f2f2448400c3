// The gradient of the convolution's epilogue on the CPU, in double.
#pragma once

#include <cstdint>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_conv/detail/epilogue/validate.hpp>

namespace kernels {

template <element T>
status sparse_conv_epilogue_backward(cpu_reference, const sparse_conv_epilogue_backward_args<T>& args) {
  using namespace detail;
  if (const auto check = sparse_conv::validate(args); !check.ok()) return check.result();
  const std::int64_t rows = counted_rows{args.rows, args.row_count}.used();
  auto grads = packed_doubles(args.d_output, {rows, args.channels, args.d_output_stride});
  if (args.activation != activation::none) {
    const auto at = args.pre_activation != nullptr
                        ? packed_doubles(args.pre_activation, {rows, args.channels, args.pre_activation_stride})
                        : packed_doubles(args.output, {rows, args.channels, args.output_stride});
    for (std::int64_t i = 0; i < std::ssize(grads); ++i)
      grads[i] = reference_activation_gradient(grads[i], at[i], args.activation, args.leaky_slope);
  }
  if (args.d_residual != nullptr)
    store_doubles(grads, args.d_residual, {rows, args.channels, args.d_residual_stride}, false);
  for (std::int64_t i = 0; args.scale != nullptr && i < std::ssize(grads); ++i)
    grads[i] *= args.scale[i % args.channels];
  store_doubles(grads, args.d_sum, {rows, args.channels, args.d_sum_stride}, false);
  return {};
}

}  // namespace kernels
