#pragma once

#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_norm.hpp>

namespace kernels::support {

/// The library's calls, from a source file that is compiled for this architecture alone.
template <int Architecture>
struct compiled_for {
  static std::size_t workspace(const sparse_conv_forward_args<bfloat16>& args);
  static status forward(const gpu& executor, const sparse_conv_forward_args<bfloat16>& args);
  static std::size_t workspace(const sparse_conv_backward_args<bfloat16>& args);
  static status backward(const gpu& executor, const sparse_conv_backward_args<bfloat16>& args);
  /// Its workspace is the same for every architecture.
  static status normalise(const gpu& executor, const batch_norm_forward_args<bfloat16>& args);
};

}  // namespace kernels::support
