// The convolution's epilogue in training, on the GPU: keeping the activation's argument, and the gradient.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/row_runs.cuh>
#include <kernels/sparse_conv/detail/epilogue/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

template <class T>
static __global__ void activate_rows(counted_rows rows, activation kind, compute_t<T> leaky_slope,
                                     run_matrix<const T> input, run_matrix<T> output) {
  await_previous_kernel();
  output.for_each_run(rows.used(), [&](std::int64_t row, int channel) {
    run_values<T> values;
    unpack(input.load(row, channel), values);
    activate<is_16_bit<T>>(kind, leaky_slope, values);
    output.store(row, channel, round_pack<T>(values[0]));
  });
}

/// What the convolution's own kernel computes. If the activation's argument is kept, it ends there.
template <class T>
sparse_conv_forward_args<T> up_to_pre_activation(sparse_conv_forward_args<T> args) {
  if (args.pre_activation == nullptr) return args;
  args.output = args.pre_activation;
  args.output_stride = args.out_channels;
  args.activation = activation::none;
  args.pre_activation = nullptr;
  return args;
}

/// The rest of that call.
template <class T>
static void launch_activation(launcher& launch, const sparse_conv_forward_args<T>& args) {
  if (args.pre_activation == nullptr) return;
  const run_matrix output(as_format(args.output), args.output_stride, args.out_channels);
  launch(activate_rows<format_t<T>>, launch.looping_over(args.out_rows * output.runs_per_row()),
         {args.out_rows, args.out_count}, args.activation, static_cast<compute_t<T>>(args.leaky_slope),
         {as_format(args.pre_activation), 0, args.out_channels}, output);
}

/// `at` is the activation's argument, or anything of the same sign if that is all that matters.
template <class T>
static __global__ void pass_back_epilogue(counted_rows rows, activation kind, compute_t<T> leaky_slope,
                                          run_matrix<const T> at, run_matrix<const T> d_output,
                                          const compute_t<T>* scale, run_matrix<T> d_sum, run_matrix<T> d_residual) {
  await_previous_kernel();
  d_sum.for_each_run(rows.used(), [&](std::int64_t row, int channel) {
    const run_of<T> given = d_output.load(row, channel);
    run_values<T> activated;
    unpack(kind == activation::none ? run_of<T>{} : at.load(row, channel), activated);
    run_values<T> grads;
    unpack(given, grads);
    pass_back<is_16_bit<T>>(kind, leaky_slope, activated, grads);
    if (d_residual.data != nullptr) d_residual.store(row, channel, round_pack<T>(grads[0]));
    if (scale != nullptr) {
      const auto factors = load_channels<vector_elements<T>>(scale, channel, d_sum.channels);
      update_each(grads, [&](compute_t<T> grad, int, int i) { return grad * factors.get(i); });
    }
    d_sum.store(row, channel, round_pack<T>(grads[0]));
  });
}

}  // namespace detail::sparse_conv

template <element T>
static status sparse_conv_epilogue_backward(const gpu& executor, const sparse_conv_epilogue_backward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  const auto matrix = [&](auto* data, std::int64_t stride) {
    return run_matrix(as_format(data), stride, args.channels);
  };
  const auto d_sum = matrix(args.d_sum, args.d_sum_stride);
  auto launch = make_launcher(executor);
  launch(pass_back_epilogue<format_t<T>>, launch.looping_over(args.rows * d_sum.runs_per_row()),
         {args.rows, args.row_count}, args.activation, static_cast<compute_t<T>>(args.leaky_slope),
         args.pre_activation != nullptr ? matrix(args.pre_activation, args.pre_activation_stride)
                                        : matrix(args.output, args.output_stride),
         matrix(args.d_output, args.d_output_stride), args.scale, d_sum,
         matrix(args.d_residual, args.d_residual_stride));
  return launch.result(check.call());
}

}  // namespace kernels
