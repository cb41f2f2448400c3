#include <kernels/adam.cuh>
#include <support/calls/adam.hpp>
#include <support/calls/define.cuh>

namespace kernels::support {

template struct gpu_entry<adam_args<float>>;
template struct gpu_entry<adam_args<double>>;
template struct gpu_entry<adam_args<float16>>;
template struct gpu_entry<adam_args<bfloat16>>;
template struct gpu_entry<adam_args<bfloat16, bfloat16, bfloat16>>;
template struct gpu_entry<adam_args<float, float16, bfloat16>>;
template struct gpu_entry<adam_args<float16, float16, float16>>;
template struct gpu_entry<adam_list_args<float>>;
template struct gpu_entry<adam_list_args<bfloat16, bfloat16, bfloat16>>;
template struct gpu_entry<adam_grad_norm_args<float>>;
template struct gpu_entry<adam_grad_norm_args<bfloat16, bfloat16, bfloat16>>;
template struct gpu_entry<adam_advance_args>;

}  // namespace kernels::support
