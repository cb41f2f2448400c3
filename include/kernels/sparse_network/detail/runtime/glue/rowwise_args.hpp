// The call behind products, sigmoid, tanh, and slices, sums and repeats of channels, and behind their gradients.
#pragma once

#include <cstdint>

#include <kernels/sparse_network/detail/graph/graph.hpp>
#include <kernels/sparse_network/detail/runtime/glue/args.hpp>

namespace kernels::detail::sparse_network {

/// Each row of the output is a function of that row of `a`, and of `b` if there is one.
template <class T>
struct rowwise_args {
  using is_glue = void;
  row_function function = row_function::product;
  counted_rows rows = {};
  std::int64_t in_channels = 0, out_channels = 0;
  std::int64_t offset = 0;  ///< of `shift`
  const T *a = nullptr, *b = nullptr;
  T* output = nullptr;
  std::int64_t a_stride = 0, b_stride = 0, output_stride = 0;
};

}  // namespace kernels::detail::sparse_network
