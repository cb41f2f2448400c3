// sparse_conv.hpp and neighbor_map.hpp, and the same calls for the gpu executor.
#pragma once

#include <kernels/neighbor_map.cuh>
#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_conv/backward_launch.cuh>
#include <kernels/sparse_conv/dense.cuh>
#include <kernels/sparse_conv/launch.cuh>
#include <kernels/sparse_conv/pool.cuh>
