// recurrent_state.hpp, and the same calls for the gpu executor.
#pragma once

#include <kernels/recurrent_state.hpp>
#include <kernels/recurrent_state/detail/causal_conv/launch.cuh>
#include <kernels/recurrent_state/detail/window/launch.cuh>
