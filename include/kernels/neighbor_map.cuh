// neighbor_map.hpp, the same calls for the gpu executor, and find_row for device code.
#pragma once

#include <kernels/neighbor_map.hpp>
#include <kernels/neighbor_map/launch.cuh>
#include <kernels/neighbor_map/strided_launch.cuh>
#include <kernels/neighbor_map/voxel_launch.cuh>
