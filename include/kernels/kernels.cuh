// Every family, for every executor.
#pragma once

#include <kernels/adam.cuh>
#include <kernels/dyt.cuh>
#include <kernels/kernels.hpp>
#include <kernels/neighbor_map.cuh>
#include <kernels/recurrent_state.cuh>
#include <kernels/sparse_conv.cuh>
#include <kernels/sparse_network.cuh>
#include <kernels/sparse_norm.cuh>
