// gated_delta_step/TYPE/SEQUENCESxTOKENS: the convolution, the delta rule and the gated norm, with 16 key and 32 value
// heads of 128. The state is float and has its values first, unless the name says otherwise.
#pragma once

namespace kernels::support {

void add_gated_delta_steps();
void add_gated_delta_layers();

}  // namespace kernels::support
