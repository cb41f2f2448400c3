// dyt.hpp, and the same calls for the gpu executor.
#pragma once

#include <kernels/dyt.hpp>
#include <kernels/dyt/detail/launch.cuh>
