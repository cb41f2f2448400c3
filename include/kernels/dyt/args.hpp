// The arguments of dyt.hpp's calls.
//
// Arrays of T are [rows, cols, inner], where inner is 1 unless the layout is channels-first; cols * inner is at most
// 2^30. A stride is the elements from one row to the next, and 0 means packed.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/core.hpp>

namespace kernels {

enum class dyt_function {
  tanh,  ///< DyT; it has no shift
  erf,   ///< Derf
};

/// For dyt_forward.
template <class T, class W = T>
struct dyt_forward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, cols = {};
  const T* x = nullptr;
  const W* alpha = nullptr;  ///< [1]
  const W* gamma = nullptr;  ///< optional [cols]
  const W* beta = nullptr;   ///< optional [cols]
  T* y = nullptr;            ///< may be x or the residual

  integer x_stride = 0, y_stride = 0;
  integer inner = 1;
  dyt_function function = dyt_function::tanh;
  const W* shift = nullptr;  ///< optional [1]

  const T* residual = nullptr;  ///< optional: the layer's input is then x + residual, rounded to T
  T* sum = nullptr;             ///< optional, with a residual: that input. It may be x or the residual
  integer residual_stride = 0, sum_stride = 0;
};

/// Which gradients are added to what their arrays hold, instead of replacing it.
struct dyt_accumulate {
  detail::named_fields named_ = detail::named_fields();
  bool dx = false, dalpha = false, dgamma = false, dbeta = false, dshift = false;
};

/// For dyt_backward.
template <class T, class W = T>
struct dyt_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, cols = {};
  const T* x = nullptr;
  const T* dy = nullptr;
  const W* alpha = nullptr;  ///< [1]
  const W* gamma = nullptr;  ///< optional [cols]
  T* dx = nullptr;           ///< may be x, dy or dsum
  W* dalpha = nullptr;       ///< [1]
  W* dgamma = nullptr;       ///< [cols]
  W* dbeta = nullptr;        ///< [cols]

  integer x_stride = 0, dy_stride = 0, dx_stride = 0;
  integer inner = 1;
  dyt_function function = dyt_function::tanh;
  const W* shift = nullptr;  ///< optional [1]
  W* dshift = nullptr;       ///< [1]
  dyt_accumulate accumulate = {};

  /// Optional: the gradient of the forward pass's `sum`, which is then `x` here. It is added to dx, which makes that
  /// the gradient of both terms of the sum. Not with accumulate.dx.
  const T* dsum = nullptr;
  integer dsum_stride = 0;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
