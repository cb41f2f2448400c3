// Every family, for every executor.
#pragma once

#include <kernels/kernels.hpp>
#include <kernels/neighbor_map.cuh>
#include <kernels/sparse_conv.cuh>
