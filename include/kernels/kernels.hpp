// Every family's arguments and CPU reference. Needs no CUDA Toolkit.
#pragma once

#include <kernels/adam.hpp>
#include <kernels/core.hpp>
#include <kernels/dyt.hpp>
#include <kernels/neighbor_map.hpp>
#include <kernels/recurrent_state.hpp>
#include <kernels/run.hpp>
#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_network.hpp>
#include <kernels/sparse_norm.hpp>
#include <kernels/version.hpp>
