// The arguments of normalisation. The calls are in sparse_norm.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstdint>

#include <kernels/activation.hpp>
#include <kernels/core.hpp>

namespace kernels {

/// Parameters, their gradients and running statistics are in the layer's type, or in float beside a 16-bit one.
template <class W, class T>
concept norm_parameter_of = element<T> && (std::same_as<W, T> || std::same_as<W, compute_t<T>>);

/// Where a BatchNorm's mean and variance come from.
enum class norm_statistics {
  batch,    ///< the rows of this call, as in training
  running,  ///< running_mean and running_variance, which are then only read
};

/// The length of one device's sums: its number of rows, and then two values for each channel.
template <class Size>
constexpr Size batch_norm_sums_length(const Size& channels) {
  return channels * 2 + 1;
}

/// For batch_norm_forward.
template <class T, class W = T>
struct batch_norm_forward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};
  const T* input = nullptr;                   ///< [rows, channels]
  const W *gamma = nullptr, *beta = nullptr;  ///< optional [channels]; else 1 and 0
  const T* residual = nullptr;                ///< optional [rows, channels]
  T* output = nullptr;                        ///< [rows, channels]
  compute_t<T>* saved = nullptr;              ///< optional [2, channels]: each mean, then each 1 / sqrt(variance + eps)
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;
  double eps = 1e-5;

  norm_statistics statistics = norm_statistics::batch;
  W *running_mean = nullptr, *running_variance = nullptr;  ///< [channels]; optional with batch statistics
  double momentum = 0.1;                                   ///< this batch's share of the running statistics
  std::int64_t* batches = nullptr;                         ///< optional: grows by 1 with batch statistics
  bool cumulative = false;                                 ///< uses 1 / the new `batches` for `momentum`

  integer input_stride = 0, residual_stride = 0, output_stride = 0;  ///< elements from one row to the next; 0 is packed
  const std::int32_t* row_count = nullptr;

  /// Optional [batch_norm_sums_length]: receives the rows, and each channel's mean and sum of squared deviations. The
  /// call then writes nothing else.
  double* own_sums = nullptr;
  /// Optional [devices, batch_norm_sums_length]: the `own_sums` of every device, whose rows then make the batch.
  const double* all_sums = nullptr;
  integer devices = 1;
};

/// For batch_norm_backward. Fields without a comment are those of the forward pass.
template <class T, class W = T>
struct batch_norm_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};
  const T* input = nullptr;
  const W *gamma = nullptr, *beta = nullptr;
  const T* residual = nullptr;  ///< read only if there is an activation
  const compute_t<T>* saved = nullptr;
  const T* d_output = nullptr;                  ///< [rows, channels]
  T *d_input = nullptr, *d_residual = nullptr;  ///< optional [rows, channels]
  W *d_gamma = nullptr, *d_beta = nullptr;      ///< optional [channels]
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;
  norm_statistics statistics = norm_statistics::batch;
  bool accumulate = false;  ///< adds to d_gamma and d_beta

  integer input_stride = 0, residual_stride = 0, d_output_stride = 0, d_input_stride = 0, d_residual_stride = 0;
  const std::int32_t* row_count = nullptr;

  /// Optional [batch_norm_sums_length]: receives the rows, and each channel's d_beta and d_gamma. Beside it the call
  /// writes only d_gamma and d_beta, which are those of this device's rows.
  double* own_sums = nullptr;
  /// Optional [devices, batch_norm_sums_length]: the `own_sums` of every device. The call then writes only d_input and
  /// d_residual.
  const double* all_sums = nullptr;
  integer devices = 1;
};

enum class layer_norm_kind {
  layer,  ///< LayerNorm
  rms,    ///< RMSNorm, which takes each row's mean to be 0
};

/// For layer_norm_forward.
template <class T, class W = T>
struct layer_norm_forward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};
  const T* input = nullptr;                   ///< [rows, channels]
  const W *gamma = nullptr, *beta = nullptr;  ///< optional [channels]; else 1 and 0
  T* output = nullptr;                        ///< [rows, channels]
  layer_norm_kind kind = layer_norm_kind::layer;
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;
  double eps = 1e-5;
  integer input_stride = 0, output_stride = 0;  ///< elements from one row to the next; 0 is packed
  const std::int32_t* row_count = nullptr;
};

/// For layer_norm_backward. Fields without a comment are those of the forward pass.
template <class T, class W = T>
struct layer_norm_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};
  const T* input = nullptr;
  const W *gamma = nullptr, *beta = nullptr;
  const T* d_output = nullptr;              ///< [rows, channels]
  T* d_input = nullptr;                     ///< optional [rows, channels]
  W *d_gamma = nullptr, *d_beta = nullptr;  ///< optional [channels]
  layer_norm_kind kind = layer_norm_kind::layer;
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;
  double eps = 1e-5;
  bool accumulate = false;  ///< adds to d_gamma and d_beta
  integer input_stride = 0, d_output_stride = 0, d_input_stride = 0;
  const std::int32_t* row_count = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
