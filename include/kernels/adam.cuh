// adam.hpp, and the same calls for the gpu executor.
#pragma once

#include <kernels/adam.hpp>
#include <kernels/adam/detail/launch.cuh>
