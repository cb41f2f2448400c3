// sparse_conv.hpp and neighbor_map.hpp, and the same calls for the gpu executor.
#pragma once

#include <kernels/neighbor_map.cuh>
#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_conv/detail/backward/launch.cuh>
#include <kernels/sparse_conv/detail/dense/launch.cuh>
#include <kernels/sparse_conv/detail/forward/launch.cuh>
#include <kernels/sparse_conv/detail/pool/launch.cuh>
