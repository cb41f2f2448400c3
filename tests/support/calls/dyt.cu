#include <kernels/dyt.cuh>
#include <support/calls/define.cuh>
#include <support/calls/dyt.hpp>

namespace kernels::support {

template struct gpu_entry<dyt_forward_args<float>>;
template struct gpu_entry<dyt_backward_args<float>>;
template struct gpu_entry<dyt_forward_args<double>>;
template struct gpu_entry<dyt_backward_args<double>>;
template struct gpu_entry<dyt_forward_args<float16, float>>;
template struct gpu_entry<dyt_backward_args<float16, float>>;
template struct gpu_entry<dyt_forward_args<bfloat16>>;
template struct gpu_entry<dyt_backward_args<bfloat16>>;

}  // namespace kernels::support
