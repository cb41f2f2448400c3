// neighbor_map.hpp, the same calls for the gpu executor, and find_row for device code.
#pragma once

#include <kernels/neighbor_map.hpp>
#include <kernels/neighbor_map/detail/strided/launch.cuh>
#include <kernels/neighbor_map/detail/submanifold/launch.cuh>
#include <kernels/neighbor_map/detail/voxels/launch.cuh>
