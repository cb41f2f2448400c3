// Neighbour maps, coordinate lookup and voxelisation: arguments and the CPU reference.
// The contract is in neighbor_map/args.hpp.
#pragma once

#include <kernels/core.hpp>
#include <kernels/neighbor_map/args.hpp>
#include <kernels/neighbor_map/detail/strided/reference.hpp>
#include <kernels/neighbor_map/detail/submanifold/reference.hpp>
#include <kernels/neighbor_map/detail/voxels/reference.hpp>
