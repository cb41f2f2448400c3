// The activations that a call can apply to its result. Needs no CUDA Toolkit.
#pragma once

namespace kernels {

/// gelu is the exact form, with erf.
enum class activation { none, relu, leaky_relu, silu, gelu };

}  // namespace kernels
