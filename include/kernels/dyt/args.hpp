// The contract of the dyt family.
//
//   status dyt_forward<T, W>(executor, dyt_forward_args)
//   status dyt_backward<T, W>(executor, dyt_backward_args)
//   size_t workspace_bytes(executor, either)      0 for the forward pass; it does not grow with the rows
//
//   y[r, c, i] = gamma[c] * f(alpha * x[r, c, i] + shift) + beta[c]
//
// Arrays of T are [rows, cols, inner], where inner is 1 unless the layout is channels-first; cols * inner is at most
// 2^30. A stride is the elements from one row to the next, and 0 means packed. W is T or float. Everything is computed
// in compute_t<T>. With gamma 1 and no beta or shift, y and dx are within one unit in the last place for 16-bit types,
// and for float within 4 and 16.
#pragma once

#include <kernels/core.hpp>

namespace kernels {

enum class dyt_function {
  tanh,  ///< DyT; it has no shift
  erf,   ///< Derf
};

template <class T, class W = T>
struct dyt_forward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, cols = {};
  const T* x = nullptr;
  const W* alpha = nullptr;  ///< [1]
  const W* gamma = nullptr;  ///< optional [cols]
  const W* beta = nullptr;   ///< optional [cols]
  T* y = nullptr;            ///< may be x

  integer x_stride = 0, y_stride = 0;
  integer inner = 1;
  dyt_function function = dyt_function::tanh;
  const W* shift = nullptr;  ///< optional [1]
};

/// Which gradients are added to what their arrays hold, instead of replacing it.
struct dyt_accumulate {
  detail::named_fields named_ = detail::named_fields();
  bool dx = false, dalpha = false, dgamma = false, dbeta = false, dshift = false;
};

/// Every gradient is optional.
template <class T, class W = T>
struct dyt_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, cols = {};
  const T* x = nullptr;
  const T* dy = nullptr;
  const W* alpha = nullptr;  ///< [1]
  const W* gamma = nullptr;  ///< optional [cols]
  T* dx = nullptr;           ///< may be x or dy
  W* dalpha = nullptr;       ///< [1]
  W* dgamma = nullptr;       ///< [cols]
  W* dbeta = nullptr;        ///< [cols]

  integer x_stride = 0, dy_stride = 0, dx_stride = 0;
  integer inner = 1;
  dyt_function function = dyt_function::tanh;
  const W* shift = nullptr;  ///< optional [1]
  W* dshift = nullptr;       ///< [1]
  dyt_accumulate accumulate = {};
};

}  // namespace kernels
