// The conv state of Gated DeltaNet and Mamba layers: arguments, the CPU reference and the cpu executor.
// The contracts are in recurrent_state/args.hpp and recurrent_state/conv_args.hpp.
#pragma once

#include <kernels/core.hpp>
#include <kernels/recurrent_state/args.hpp>
#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/detail/causal_conv/reference.hpp>
#include <kernels/recurrent_state/detail/window/cpu.hpp>
#include <kernels/recurrent_state/detail/window/reference.hpp>
