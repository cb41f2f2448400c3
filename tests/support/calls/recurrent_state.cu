#include <kernels/recurrent_state.cuh>
#include <support/calls/define.cuh>
#include <support/calls/recurrent_state.hpp>

namespace kernels::support {

template struct gpu_entry<recurrent_state_forward_args<float>>;
template struct gpu_entry<recurrent_state_forward_args<double>>;
template struct gpu_entry<recurrent_state_forward_args<float16>>;
template struct gpu_entry<recurrent_state_forward_args<bfloat16>>;
template struct gpu_entry<causal_conv_forward_args<float>>;
template struct gpu_entry<causal_conv_forward_args<double>>;
template struct gpu_entry<causal_conv_forward_args<float16, float>>;
template struct gpu_entry<causal_conv_forward_args<bfloat16>>;
template struct gpu_entry<recurrent_state_backward_args<float>>;
template struct gpu_entry<recurrent_state_backward_args<double>>;
template struct gpu_entry<recurrent_state_backward_args<float16>>;
template struct gpu_entry<recurrent_state_backward_args<bfloat16>>;
template struct gpu_entry<causal_conv_backward_args<float>>;
template struct gpu_entry<causal_conv_backward_args<double>>;
template struct gpu_entry<causal_conv_backward_args<float16, float>>;
template struct gpu_entry<causal_conv_backward_args<bfloat16>>;

}  // namespace kernels::support
