#include <kernels/sparse_conv.cuh>
#include <kernels/sparse_norm.cuh>
#include <matrix/older_architecture.hpp>

namespace kernels::support {

template <int Architecture>
std::size_t compiled_for<Architecture>::workspace(const sparse_conv_forward_args<bfloat16>& args) {
  return workspace_bytes(gpu{}, args);
}

template <int Architecture>
status compiled_for<Architecture>::forward(const gpu& executor, const sparse_conv_forward_args<bfloat16>& args) {
  return sparse_conv_forward(executor, args);
}

template <int Architecture>
std::size_t compiled_for<Architecture>::workspace(const sparse_conv_backward_args<bfloat16>& args) {
  return workspace_bytes(gpu{}, args);
}

template <int Architecture>
status compiled_for<Architecture>::backward(const gpu& executor, const sparse_conv_backward_args<bfloat16>& args) {
  return sparse_conv_backward(executor, args);
}

template <int Architecture>
status compiled_for<Architecture>::normalise(const gpu& executor, const batch_norm_forward_args<bfloat16>& args) {
  return batch_norm_forward(executor, args);
}

template struct compiled_for<KERNELS_TEST_ARCHITECTURE>;

}  // namespace kernels::support
