// Neighbour maps and coordinate lookup for sparse voxels: arguments and the CPU reference.
// The contract is in neighbor_map/args.hpp.
#pragma once

#include <kernels/core.hpp>
#include <kernels/neighbor_map/args.hpp>
#include <kernels/neighbor_map/reference.hpp>
