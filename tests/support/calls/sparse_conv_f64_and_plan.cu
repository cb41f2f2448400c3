#include <kernels/sparse_conv.cuh>
#include <support/calls/define.cuh>
#include <support/calls/sparse_conv.hpp>

namespace kernels::support {

template struct gpu_entry<sparse_conv_forward_args<double>>;
template struct gpu_entry<sparse_conv_plan_args>;

}  // namespace kernels::support
