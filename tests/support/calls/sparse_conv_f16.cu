#include <kernels/sparse_conv.cuh>
#include <support/calls/define.cuh>
#include <support/calls/sparse_conv.hpp>

namespace kernels::support {

template struct gpu_entry<sparse_conv_forward_args<float16>>;
template struct gpu_entry<sparse_conv_backward_args<float16>>;
template struct gpu_entry<sparse_conv_backward_args<float16, float>>;
template struct gpu_entry<sparse_pool_forward_args<float16>>;
template struct gpu_entry<sparse_pool_backward_args<float16>>;
template struct gpu_entry<sparse_to_dense_args<float16>>;
template struct gpu_entry<dense_to_sparse_args<float16>>;

}  // namespace kernels::support
